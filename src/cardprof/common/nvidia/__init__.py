"""What both ends know of NVIDIA's GPUs. Only their folders called nvidia import it."""
