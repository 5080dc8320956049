"""MapReduce over Polars frames: datasets, the shuffle, sorting and joins."""
