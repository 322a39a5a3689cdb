"""Gives a location its function, or the reason why it has none."""
