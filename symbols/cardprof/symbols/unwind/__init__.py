"""Reads unwind tables, which say how to find the caller of each instruction."""
