"""Starts the profiled program, with the variables that load the shims, and ends it.

The *launcher* is the small C program that waits until the perf events are open, and then becomes
the profiled program. *Injection* is setting the variables that load the shims and make runtimes
announce their code. A *stand-in* replaces an OpenCL loader that does not support layers.
"""
