"""What a GPU's counters say: over time, for each kernel, and for each path to memory."""
