"""Turns raw samples into locations and stacks."""
