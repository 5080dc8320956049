"""Runs stages: tasks, the shuffle, sorting, the ledger and the accounts."""
