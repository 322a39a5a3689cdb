"""Prints tables, listings and progress on a terminal.

- A *grid* is a table in aligned columns. A *layout* is any other way to print a table as text.
- A *listing* is the assembly and source of one build of a function.
- The *summary* is what `record` prints when a session has ended.
"""
