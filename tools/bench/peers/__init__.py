"""What a user would write by hand instead of using nightkv. Each runs as a process of its own."""
