"""Sums the selected samples by keys and by stacks.

A *group* is one combination of the sample keys' values. A sample's *weight* is its period. A
label's weight counts the stacks that end in it, and its *total* all the stacks that have it.
"""
