"""The *runner*: the program that carries out a job of `cardprof sweep` on a card.

A *trial* is one combination of a source, a kernel, defines, sizes and arguments. Trials with equal
scalars solve the same *problem*, and the first of them that runs is the others' *reference*.

The runner itself loads no device's runtime. It leaves that to a *worker*, a child that it replaces
whenever a trial crashes or hangs. The worker's *bench* builds, checks and launches the trials.
"""
