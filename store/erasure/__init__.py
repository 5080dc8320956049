"""`nightkv forget`: the list of forgotten IDs, and versions that are made clean of it."""
