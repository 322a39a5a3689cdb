"""The Python code that ran.

A *key* stands for one of CPython's code objects, and a *description* gives a key its name and its
file. A *gap* is a key that stands for frames that are missing. The interpreter's C frames are
*folded* when they are left out of a stack. agent/shims/python/frames.h defines the formats.
"""
