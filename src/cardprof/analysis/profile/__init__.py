"""The tables of samples: hotspots, call trees, unnamed code, and what was recorded.

A row's *self* share counts the samples in that code, and its *total* share adds those in its
callees. A *cut* stack is one that could not be unwound to its outermost caller.
"""
