"""Collects the logs in which the shims trace calls, commands and annotations."""
