"""Builds and reads the index, which is derived from the raw data.

An index has a *row* for each sample, stored as one file for each *column*. Stacks are *nodes* of a
prefix tree, whose labels are locations. Its *stamp* differs each time that it is built. A *sealed*
index is finished, and has the checksums of its files. A *derived event*, such as device-time, has
rows that are worked out from other data, and stored apart from the samples.
"""
