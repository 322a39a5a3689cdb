"""Indexes what was sampled on GPUs: their instructions, and their counters.

A *sample* is one sight of an instruction, with the reason for which it waited, its *stall*. Samples
are fetched in bulk, and one fetch is a *read*. A *reading* holds a whole device's counters for one
interval, with a value for each *metric*.
"""
