"""Turns a module and an offset into a name, or into the reason why there is none.

A *module* is one build of a binary, or one piece of run-time code. Its *identity* is its build id,
or else a hash of its content. A *location* is a module and an offset in it. A *code load* is one
piece of code that a runtime *announced*, by saying where the code is and what it is called.
"""
