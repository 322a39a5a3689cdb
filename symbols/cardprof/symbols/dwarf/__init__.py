"""Finds source lines, inlined frames and source files through DWARF.

A *chain* is the source frames at one address, innermost first. It has more than one frame where
functions were inlined. The library symbolic does most of the reading, in a process of its own.

A *unit* is the DWARF of one source file, and consists of *entries*. With split DWARF, the program
has only a *skeleton* of each unit, and the entries are in a `.dwo` file or a `.dwp` package.
"""
