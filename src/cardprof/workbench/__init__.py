"""Runs, sweeps and compiles a kernel from its file alone.

- *Settings* are what the user asked of a sweep. Their *space* is every combination of the values,
  and each of those is a *trial*.
- Trials solve the same *problem* if they have equal scalars, and a largest buffer of one size.
- A *job* is a folder that has a list of trials, with their sources and inputs. The agent's *runner*
  carries it out, and answers in *reports*.
- A *stage* is where the runner runs: this machine or a card.
- A *target* is a chip to compile for, and `compilers/` has a file for each vendor's.
"""
