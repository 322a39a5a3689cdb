"""Finds the files that hold a module."""
