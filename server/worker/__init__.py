"""What both protocols share within a worker process: callers, counts and connections."""
