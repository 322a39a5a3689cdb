"""Sweeps a tiled matrix product beside Kernel Tuner: sweep.py PYTHON [cl|cu].

PYTHON has kernel_tuner, with pyopencl for cl or CuPy for cu. Both start with empty compiler caches,
and check every output. Times are compared as the medians of launches, and then of whole runs.
Kernel Tuner polls while it waits for a launch, which takes a core from PoCL. So on PoCL the
comparison is made twice, and the second leaves one core free.
"""

import json
import os
import sys
import tempfile
from collections import defaultdict
from statistics import median

from measuring import CARDPROF, HERE, run, verdict

RUNS = 3
SIZES = {"cl": 256, "cu": 4096}
CACHES = ("POCL_CACHE_DIR", "CUPY_CACHE_DIR", "CUDA_CACHE_PATH", "XDG_CACHE_HOME")


def with_empty_caches(*command: object) -> tuple[float, str]:
    with tempfile.TemporaryDirectory() as cache:
        os.environ.update(dict.fromkeys(CACHES, cache))
        done = run(*command)
    return done.wall_s, done.output


def compare(python: str, suffix: str) -> None:
    source, n = HERE.parent / f"examples/matmul/matmul.{suffix}", SIZES[suffix]
    ours = [CARDPROF, "sweep", source, "matmul", "-DTILE=8,16,32", "-DROWS=1,2,4,8"]
    ours += ["--global=n x n/ROWS", "--local=TILE x TILE/ROWS", "--format=json"]
    ours += [f"--arg={name}=float[n*n]" for name in "abc"] + [f"--arg=n=int:{n}"]
    walls: dict[str, list[float]] = defaultdict(list)
    times: dict[tuple[str, int, int], list[float]] = defaultdict(list)
    agreed = 0
    for _ in range(RUNS):
        wall_s, output = with_empty_caches(*ours)
        walls["ours"].append(wall_s)
        rows = {
            (int(r["defines"]["TILE"]), int(r["defines"]["ROWS"])): r
            for r in json.loads(output)["rows"]
        }
        wall_s, output = with_empty_caches(python, HERE / "sweep_peer.py", source, n)
        walls["peer"].append(wall_s)
        theirs = {(tile, count): ns for tile, count, ns in json.loads(output.splitlines()[-1])}
        assert rows.keys() == theirs.keys() and all(r["status"] == "ok" for r in rows.values())
        for key, row in rows.items():
            times["ours", *key].append(row["median_ns"])
            times["peer", *key].append(theirs[key])
        winner = rows[min(theirs, key=theirs.__getitem__)]
        agreed += winner["is_best"] or winner["is_tied"]
    ratios = sorted(median(times["ours", *key]) / median(times["peer", *key]) for key in rows)
    spreads = {
        who: median(max(times[who, *key]) / min(times[who, *key]) - 1 for key in rows)
        for who in walls
    }
    verdict("its winner is ours, or tied", f"in {agreed} of {RUNS} runs", agreed == RUNS, "all")
    near = sum(abs(ratio - 1) <= 0.03 for ratio in ratios)
    figure = f"{ratios[0]:.3f} to {ratios[-1]:.3f} of its, {near} of {len(ratios)} within 3%"
    verdict("our times", figure, near == len(ratios), "all")
    print(f"        between runs, ours vary by {spreads['ours']:.1%}, its by {spreads['peer']:.1%}")
    ours_s, peers_s = median(walls["ours"]), median(walls["peer"])
    figure = f"{ours_s:.1f} s against {peers_s:.1f} s, {ours_s / peers_s:.2f} times"
    verdict("wall time", figure, ours_s <= peers_s, "1")


def main() -> None:
    python, suffix = sys.argv[1], sys.argv[2] if sys.argv[2:] else "cl"
    compare(python, suffix)
    if suffix == "cl":
        threads = str(max(len(os.sched_getaffinity(0)) - 1, 1))
        os.environ.update(POCL_MAX_PTHREAD_COUNT=threads, POCL_CPU_MAX_CU_COUNT=threads)
        print("With one core left free:")
        compare(python, suffix)


if __name__ == "__main__":
    main()
