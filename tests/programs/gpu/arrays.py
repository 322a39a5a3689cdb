"""Launches the same work from two functions, three times as often from one.

python arrays.py cupy|jax
"""

import sys

if sys.argv[1] == "cupy":
    import cupy as xp

    def work(matrix):
        return xp.tanh(matrix @ matrix)
else:
    import jax
    import jax.numpy as xp

    work = jax.jit(lambda matrix: xp.tanh(matrix @ matrix))


def often(matrix):
    for _ in range(30):
        float(work(matrix).sum())


def seldom(matrix):
    for _ in range(10):
        float(work(matrix).sum())


ones = xp.ones((2048, 2048), "float32")
float(work(ones).sum())
often(ones)
seldom(ones)
