"""Indexes what shims traced: device commands, API calls, builds, tasks, frames and counters.

A *log* is what one shim wrote in one process. A *call* is one call of an API, such as OpenCL. A
*command* is what a call gives a device to do: a kernel's launch, a copy or a fill. A *span* is a
stretch of time that the program named, such as a task or a frame. A *tally* counts, by kind, what
was lost or ignored.

A trace may be larger than the host's memory, so it is indexed in *slices*, while it arrives:

    slices.py      holds the numerous records back for a moment, and cuts them into slices
    log_reader.py  turns one log's part of a slice into rows, and remembers what is still open
    writer.py      appends those rows to the tables, with sums of them (cells.py, histogram.py)
    indexer.py     leads those, and at the end adds what depends on the whole recording
"""
