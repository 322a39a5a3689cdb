"""gpu-kernels beside ncu on a Llama's training step: its coverage, its values and its cost.

python bench/gpu_kernels.py [coverage] [values] [cost]

It needs an NVIDIA GPU, torch, transformers and ncu. Without arguments, it runs all three parts.
"""

import csv
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
from measuring import CARDPROF, HERE, rows, run, scratch, verdict

from cardprof.common.nvidia import cupti, kernel_metrics
from cardprof.results.result import Result
from cardprof.results.trace.records import Purpose

_LLAMA = (sys.executable, HERE.parent / "tests/programs/gpu/llama.py")
_KERNELS = ("--analysis", "gpu-kernels")
_STEPS = 40
_DRAM = (cupti.PATHS["dram_read"], cupti.PATHS["dram_write"])
# ncu reads each of these in one pass.
_SETS = (
    (cupti.WARPS, cupti.PEAK_WARPS, cupti.CONFLICTS, cupti.WAVEFRONTS, *_DRAM),
    (kernel_metrics.INSTRUCTIONS, kernel_metrics.REQUESTS[0]),
)
Values = dict[str, np.ndarray]  # By metric, for each launch of one step.


def _ncu(metrics: tuple[str, ...]) -> tuple[Values, float]:
    """Returns ncu's values for the marked step, and the seconds that this step took."""
    options = ("--clock-control=none", "--cache-control=none", "--profile-from-start=off", "--csv")
    chosen = (f"--metrics={','.join(metrics)}", "--print-units=base")
    output = subprocess.check_output(
        ["ncu", *options, *chosen, *_LLAMA, "eager", "marked"], text=True
    )
    values = defaultdict(list)
    for row in csv.DictReader(line for line in output.splitlines() if line[:1] == '"'):
        values[row["Metric Name"]].append(float(row["Metric Value"].replace(",", "")))
    seconds = next(float(line) for line in output.splitlines() if line[:1].isdigit())
    return {name: np.array(each) for name, each in values.items()}, seconds


def _ours(folder: Path, metrics: tuple[str, ...], count: int) -> Values:
    """Returns the values of the last launches, all of which were measured."""
    result = folder / metrics[0]
    every = (*_KERNELS, "--launches", 1000, "-e", ",".join(metrics))
    run(CARDPROF, "record", "-o", result, *every, "--", *_LLAMA, "eager", "marked")
    trace = Result(result, folder).cards[0].index.trace
    table = trace.table("measured")
    order = np.argsort(table["start"], kind="stable")
    first_ns = np.sort(table["start"][table["metric"] == table["metric"][0]])[-count]
    commands = trace.table("commands")
    if timed := (commands["enqueued"][commands["purpose"] == Purpose.KERNEL] > first_ns).sum():
        print(
            f"        {timed} launches of the last step were not measured, so the pairs are wrong"
        )
    names, values = table["metric"][order], table["value"][order]
    return {name: values[names == trace.lists.texts.index(name)][-count:] for name in metrics}


def values(folder: Path) -> None:
    theirs: Values = {}
    ours: Values = {}
    for metrics in _SETS:
        theirs |= _ncu(metrics)[0]
        ours |= _ours(folder, metrics, len(theirs[metrics[0]]))
    for name in (cupti.WAVEFRONTS, *_SETS[1]):
        errors = np.abs(ours[name] - theirs[name]) / np.maximum(theirs[name], 1)
        within = f"{(errors <= 0.001).sum()} of {len(errors)} launches within 0.1%"
        ratio = ours[name].sum() / theirs[name].sum()
        figure = f"{within}; the worst {errors.max():.2%}, and the sum {ratio:.4f}"
        verdict(name, figure, errors.max() <= 0.001, "each within 0.1%")
    for name in (cupti.CONFLICTS, *_DRAM):
        ratio = ours[name].sum() / theirs[name].sum()
        verdict(name, f"{ratio:.3f} of ncu's sum", abs(ratio - 1) <= 0.05, "within 5%")
    ratios = [each[cupti.WARPS] / each[cupti.PEAK_WARPS] for each in (ours, theirs)]
    points = 100 * np.quantile(np.abs(ratios[0] - ratios[1]), 0.9)
    verdict("occupancy", f"nine in ten within {points:.2f} points", points <= 2, "2 points")


def _record(result: Path, mode: str, *options: str) -> tuple[float, float]:
    """Returns the seconds that the command took, and the milliseconds of the median step."""
    began = time.monotonic()
    command = [CARDPROF, "record", "-q", "-o", result, *options, "--", *_LLAMA, mode, str(_STEPS)]
    output = subprocess.check_output(command, text=True)
    return time.monotonic() - began, float(output.split()[0])


def coverage(folder: Path) -> None:
    for mode in ("eager", "compile"):
        _record(folder / mode, mode, *_KERNELS)
        kernels = rows("kernels", folder / mode, "--task", "step", "--top", 0)
        share = sum(row["share"] * row["measured_share"] for row in kernels)
        verdict(f"kernel time with counters, {mode}", f"{share:.2%}", share >= 0.99, "99%")


def cost(folder: Path) -> None:
    plain_s, plain_ms = _record(folder / "plain", "eager")
    measured_s, measured_ms = _record(folder / "measured", "eager", *_KERNELS)
    gpu = Result(folder / "measured", folder).cards[0].index.summary.gpu
    assert gpu
    ratio = measured_ms / plain_ms
    verdict(
        "a later step against plain tracing", f"{ratio:.3f}", ratio <= 1.05, "the same, within 5%"
    )
    added_s = measured_s - plain_s
    print(f"        gpu-kernels took {measured_s:.1f} s, and plain tracing {plain_s:.1f} s")
    ncu_s = _ncu(tuple(gpu.devices[0].metrics))[1]
    figure = f"{added_s:.1f} s against ncu's {ncu_s:.1f} s, or 1/{ncu_s / added_s:.0f}"
    verdict("added wall time", figure, added_s <= ncu_s / 10, "a tenth")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (coverage, values, cost)}
    subprocess.run(["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"])
    with scratch() as temporary:
        for word in sys.argv[1:] or parts:
            parts[word](temporary)
