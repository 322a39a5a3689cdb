"""Samples GPUs, with a folder for each vendor."""
