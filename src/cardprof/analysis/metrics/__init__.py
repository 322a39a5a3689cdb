"""Analyses: lists of events, and the metrics that are worked out from them."""
