"""Indexes what shims traced: device commands, API calls, builds, tasks, frames and counters.

A *log* is what one shim wrote in one process. A *call* is one call of an API, such as OpenCL. A
*command* is what a call gives a device to do: a kernel's launch, a copy or a fill. A *span* is a
stretch of time that the program named, such as a task or a frame. A *tally* counts, by kind, what
was lost or ignored.
"""
