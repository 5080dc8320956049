"""From the release log to open snapshots in every worker. `follower` explains the swap."""
