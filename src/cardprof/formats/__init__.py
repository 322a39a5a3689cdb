"""Reads and writes the files of other tools, and writes tables as text.

- An *export* is a format that `cardprof export` writes. Each has a file in exports/.
- perf_data/ reads perf's recordings, for `cardprof import`.
- A *grid* is a table as text in aligned columns.
"""
