# No types: it is compiled as it is, because every request for a list runs through it.
