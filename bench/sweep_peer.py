"""Kernel Tuner's half of sweep.py: sweep_peer.py FILE N. It prints each combination's time."""

import json
import sys
from pathlib import Path

import kernel_tuner
import numpy as np

path, n = Path(sys.argv[1]), int(sys.argv[2])
a, b = np.random.default_rng(1).random((2, n, n), np.float32)
space = {"TILE": [8, 16, 32], "ROWS": [1, 2, 4, 8], "height": [1, 2, 4, 8, 16, 32]}
results, _ = kernel_tuner.tune_kernel(
    "matmul",
    path.read_text(),
    (n, n),
    [a, b, np.zeros_like(a), np.int32(n)],
    space,
    block_size_names=["TILE", "height"],
    grid_div_x=["TILE"],
    grid_div_y=["TILE"],
    restrictions=["height * ROWS == TILE"],
    answer=[None, None, a @ b, None],
    atol=1e-2,
    lang="OpenCL" if path.suffix == ".cl" else "cupy",
    quiet=True,
)
print(json.dumps([(r["TILE"], r["ROWS"], 1e6 * float(np.median(r["times"]))) for r in results]))
