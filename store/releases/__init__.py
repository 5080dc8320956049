"""The release log, and every decision that is written to it."""
