"""nightkv beside its peers, in one interleaved run. `make bench` starts it. Not shipped."""
