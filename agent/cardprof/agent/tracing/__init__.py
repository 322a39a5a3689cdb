"""Collects the logs in which the shims trace calls, commands and annotations.

A *shim* is a library of ours inside the profiled program. Its *trace log* is shared memory, made of
*blocks*. A block holds the records of one thread and one *lane*, which is a kind of record. The
*mailbox* is the socket to which a shim posts its log, so that the log outlasts the process. A
*prepared* process has its log before any session, and the log's *control block* says whether the
shim is to trace.
"""
