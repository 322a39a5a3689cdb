"""What the host knows of Intel's GPUs, whose code it can read but not sample.

Their binaries have two formats. A *zebin* is an ELF file with a section for each kernel. The older
*patch tokens* format is an ELF file with one section that holds all kernels, and another that holds
an ELF file of debug information for each.
"""
