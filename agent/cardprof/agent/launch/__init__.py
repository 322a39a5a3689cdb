"""Starts the profiled program, with the variables that load the shims, and ends it."""
