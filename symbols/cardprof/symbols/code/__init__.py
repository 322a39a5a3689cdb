"""Gives the machine code and intermediate code of a module or an OpenCL program."""
