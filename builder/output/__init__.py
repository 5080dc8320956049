"""From a job's last rows to a version: bytes, tables, and the manifest."""
