"""Reads unwind tables, which say how to find the caller of each instruction.

An *entry* (DWARF's FDE) covers one function. Running its program gives a *rule* for each address,
which says where the caller's registers are. The *CFA* is the stack pointer's value at the call.
"""
