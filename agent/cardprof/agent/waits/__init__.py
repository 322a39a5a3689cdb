"""Reads the stacks of waiting threads from outside, without stopping or signalling them.

A *wait* lasts from when a thread blocks until it is on a CPU again. The *reader* is a thread in C
(agent/shims/waits/) that makes a *read* of each wait that it finds under way: a record like a
sample, with the times between which it was made.
"""
