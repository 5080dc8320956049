"""What the status page shows. Its templates escape all of it."""
