"""The inside of a function: its instructions, blocks, loops and source, with their samples.

A *build* of a function is one piece of machine code for it, and a *listing* shows one build. A
*row* of a listing is one instruction. A *program* is one traced OpenCL build. A sample *skids* if
it lands after the instruction that took the time.
"""
