"""Reads ELF files: their layout, symbols and relocations.

An *offset* counts from the start of a file. An *address* is a link address, as the file's symbols
and DWARF give it. A *span* ties a range of offsets to its addresses. A *listing* is a text file of
symbols, such as kallsyms.
"""
