"""Builds and reads the index, which is derived from the raw data."""
