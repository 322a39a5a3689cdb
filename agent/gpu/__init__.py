"""Sampling NVIDIA GPUs. Only `helper`, in a process of its own, loads NVIDIA's libraries."""
