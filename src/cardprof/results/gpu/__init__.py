"""Indexes what was sampled on GPUs: their instructions, and their counters."""
