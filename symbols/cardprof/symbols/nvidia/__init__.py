"""Reads cubins, the files that hold the machine code of NVIDIA's GPUs."""
