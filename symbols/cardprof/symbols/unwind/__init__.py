"""Reads unwind tables, which say how to find the caller of each instruction.

An *entry* (DWARF's FDE) covers one function. Running its program gives a *rule* for each address,
which says where the caller's registers are. The *CFA* is the stack pointer's value at the call.

Where code has no table, its rule is *inferred* from the *steps* that lead to its return. A
*reading* is what the machine code at one location showed. *Guidance* is all that the decoder is
told of a location.
"""
