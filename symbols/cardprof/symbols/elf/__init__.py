"""Reads ELF files: their layout, symbols and relocations."""
