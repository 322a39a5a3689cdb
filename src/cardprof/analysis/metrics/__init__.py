"""Analyses: lists of events, and the metrics that are worked out from them.

An *analysis* is a YAML file. Each of its *inputs* gives a name to an event, with the *spellings* to
try on each vendor's CPUs. A *metric* is a formula over the inputs.
"""
