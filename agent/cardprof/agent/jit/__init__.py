"""Ways in which a running program announces code that it made, one file each.

An announcement gives the address and the name of a piece of code. A stream is one source of them in
one process. `java` and `node` choose the options that make those runtimes announce their code.
"""
