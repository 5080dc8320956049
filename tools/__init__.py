"""The `nightkv` command, and the benchmarks."""
