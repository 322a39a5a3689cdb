"""Works on a kernel from its file alone, without a host program.

`sweep/` runs the kernel with many settings, and `compile/` builds it for devices that need not be
present.
"""
