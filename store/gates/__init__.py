"""Reasons not to publish a build."""
