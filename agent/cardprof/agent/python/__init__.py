"""Gives samples their Python frames. The C that this drives is in agent/shims/python/.

The *shim* is the library that a `sitecustomize` module loads into CPython. A *timer* is a perf
event that sends one thread a signal, which the shim *answers* with a sample in its log. The
*exchange* puts those samples in the place of as many of Linux's, which have no Python frames.
"""
