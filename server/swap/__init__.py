"""Follows the release logs, and keeps each process's snapshots in step."""
