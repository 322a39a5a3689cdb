"""What the host knows of AMD's GPUs, whose code it can read but not sample.

A *code object* is an ELF file of their machine code. A *wave* is 32 or 64 work-items that run
together, each in a *lane* of the vector registers.
"""
