"""Prints tables, listings and progress on a terminal."""
