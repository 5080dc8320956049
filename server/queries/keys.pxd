# No types: it is compiled as it is, because every lookup runs through it.
