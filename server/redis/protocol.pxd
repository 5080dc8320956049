# No types: it is compiled as it is, because every command runs through it.
