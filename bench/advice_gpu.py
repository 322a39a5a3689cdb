"""Whether the advice about GPUs helps. It needs a GPU, torch, torchvision, transformers and CuPy.

python bench/advice_gpu.py [CASE]...

Each program is recorded, to see that `advise` gives the advice. It is then timed unrecorded, in
turns with a version that follows the advice. All take about two minutes.
"""

import json
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from measuring import CARDPROF, HERE, rows, run, scratch, verdict

_PROGRAMS = (sys.executable, HERE / "advice_gpu_programs.py")
_LEAST_GAIN = 1.1
_COUNTERS, _HOTSPOTS = (("--analysis", f"gpu-{name}") for name in ("counters", "hotspots"))


class Case(NamedTuple):
    rule: str
    program: str
    change: str
    options: tuple[str, ...] = ()  # Of `record`.
    helps: bool = True  # If not, the advice must not be given.


# By the function in advice_gpu_programs.py.
CASES = {
    "llama": Case("device-idle", "a training step of transformers' Llama", "a CUDA graph"),
    "logged_loss": Case(
        "wait-in-loop", "PyTorch's encoder layer and DataLoader", "read the loss once an epoch"
    ),
    "spectra": Case("pageable-copies", "CuPy's FFT, read back", "a pinned array"),
    "resnet": Case("pageable-copies", "torchvision's ResNet-18", "a pinned batch"),
    "adamw": Case("memory-bound", "PyTorch's AdamW", "fused=True", _COUNTERS),
    "long_softmax": Case("low-occupancy", "PyTorch's softmax of 8 rows", "split them", _COUNTERS),
    "transposed_sum": Case("stalled-line", "PyTorch's a + b.T", "store b transposed", _HOTSPOTS),
    "loaded_images": Case("pageable-copies", "PyTorch's DataLoader", "pin_memory=True", (), False),
}


def measure(folder: Path, names: list[str]) -> None:
    with subprocess.Popen([*_PROGRAMS, "time", *names], stdout=subprocess.PIPE) as timing:
        times = {name: pair for name, *pair in map(json.loads, timing.stdout)}
    for name, (before_s, after_s) in times.items():
        case, result = CASES[name], folder / name
        run(CARDPROF, "record", "-o", result, *case.options, "--", *_PROGRAMS, "run", name)
        is_advised = any(row["rule"] == case.rule for row in rows("advise", result))
        verdict(
            f"{case.rule}; {case.program}; {case.change}",
            f"{before_s / after_s:.2f} times as fast, from {1000 * before_s:.1f} ms"
            + (", and advised" if is_advised else ", and not advised"),
            is_advised and before_s >= _LEAST_GAIN * after_s if case.helps else not is_advised,
            f"advised, and at least {_LEAST_GAIN}" if case.helps else "not advised",
        )
        sys.stdout.flush()
    print("No program from a package is known for: bank-conflicts")
    sys.exit(timing.returncode)


if __name__ == "__main__":
    with scratch() as temporary:
        subprocess.run(["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"])
        measure(temporary, sys.argv[1:] or list(CASES))
