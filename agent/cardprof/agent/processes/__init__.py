"""Follows the profiled processes, and keeps the files that they map.

The *tracker* reads the side band, and tells its *listeners* what the processes do. To *retire* a
process is to read its data for the last time and forget it. A file's *identity* is its build id, or
else a hash of its content. A *survivor* is a descendant that outlives the launched program.
"""
