"""Sums the selected samples by keys and by stacks."""
