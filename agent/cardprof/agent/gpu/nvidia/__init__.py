"""Samples NVIDIA's GPUs. Only `helper`, in a process of its own, loads their libraries."""
