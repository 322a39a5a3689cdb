"""Reads the tables that Go's runtime needs for its tracebacks, and that `strip` therefore leaves.

The *function table* (`pclntab`) has each function's name and address. A *pc table* gives each
instruction of one function a number: its file, its line, the size of its frame, or its entry in the
*inline tree*, which lists the calls that were inlined. The *module data* is the runtime's record of
where these are.
"""
