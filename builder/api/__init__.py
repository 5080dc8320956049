"""What a job's author touches. `nightkv.builder` exports it."""
