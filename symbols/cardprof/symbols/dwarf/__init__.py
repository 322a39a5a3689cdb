"""Finds source lines, inlined frames and source files through DWARF."""
