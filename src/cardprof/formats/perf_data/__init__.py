"""Imports perf.data files, in their file and pipe forms.

- The *container* is the file's framing: its header, its sections and any compression.
- A *feature* is one of the optional sections in which perf describes the machine and the command.
- A *round* is one pass of `perf record` over all its rings. Rounds bound how late a record can be.
- A *trailer* is the time and the event id that follow a record which is not a sample.
"""
