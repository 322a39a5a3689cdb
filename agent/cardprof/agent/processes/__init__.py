"""Follows the profiled processes, and keeps the files that they map."""
