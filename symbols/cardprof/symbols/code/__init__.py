"""Gives the machine code and intermediate code of a module or an OpenCL program.

A *program binary* is what an OpenCL runtime saves of a built program. Its *pieces* are machine code
or *intermediate code*, which is LLVM IR, SPIR-V or PTX.
"""
