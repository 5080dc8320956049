"""The release log: its records, and the two rules that each must pass."""
