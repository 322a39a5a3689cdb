"""Everything that puts data into a session's spool, with one file for each source.

A *source* collects one kind of data, such as samples or a GPU's counters. `source` says what it
may do, `registry` lists the sources, and `runner` calls them on the right threads. To *drain* a
source is to make it write what is new. A *watermark* on a chunk of samples promises the host that
all older samples and mappings have been sent.
"""
