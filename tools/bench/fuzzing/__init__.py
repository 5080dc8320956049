"""Mutated inputs for all the code that walks a client's bytes or a file's. See `make fuzz`."""
