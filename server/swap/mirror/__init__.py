"""A local copy of the stores in a bucket."""
