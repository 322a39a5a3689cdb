"""What recording costs tiny kernels on Intel's CPU runtime, which .ci/setup fetches.

python bench/tiny_kernels.py [ROUNDS]
"""

import os
import sys
from pathlib import Path
from statistics import median

from measuring import CARDPROF, HERE, run, scratch, verdict

TOOLS = Path(os.environ.get("CARDPROF_TEST_TOOLS", "/var/tmp/cardprof-test-tools"))
RUNTIME = TOOLS / "intel/lib/libintelocl.so"
GOAL = 1.03


def launch_cpu_ns(*recorder: str) -> dict[str, int]:
    """Returns the program's CPU time for one launch of each kernel."""
    variables = (f"OCL_ICD_VENDORS={RUNTIME}", f"OCL_ICD_FILENAMES={RUNTIME}")
    # On one core, the runtime has no idle threads whose spinning would count.
    command = ("taskset", "-c", min(os.sched_getaffinity(0)), "env", *variables, "./tiny_kernels")
    lines = run(*recorder, *command).output.splitlines()
    return {name: int(ns) for name, ns in map(str.split, lines)}


def main(rounds: int) -> None:
    headers = f"-I{HERE.parent}/tests/programs"
    run("cc", "-O2", headers, HERE / "tiny_kernels.c", "-lOpenCL", "-o", "tiny_kernels")
    os.environ["LD_LIBRARY_PATH"] = str(RUNTIME.parent)
    alone, recorded, with_lines = [], [], []
    for n in range(rounds):
        alone.append(launch_cpu_ns())
        recorded.append(launch_cpu_ns(CARDPROF, "record", "-o", f"plain{n}", "--"))
        with_lines.append(launch_cpu_ns(CARDPROF, "record", "--jit-lines", "-o", f"lines{n}", "--"))
    for name in alone[0]:
        ratios, line_ratios = (
            sorted(one[name] / base[name] for one, base in zip(runs, alone, strict=True))
            for runs in (recorded, with_lines)
        )
        figure = (
            f"{median(ratios):.3f} times its {median(one[name] for one in alone) / 1000:.0f} us "
            f"alone ({ratios[0]:.2f} to {ratios[-1]:.2f} in {rounds} rounds); "
            f"{median(line_ratios):.2f} times with --jit-lines"
        )
        verdict(f"the kernel `{name}`", figure, median(ratios) <= GOAL, f"at most {GOAL} times")


if __name__ == "__main__":
    with scratch():
        main(int(sys.argv[1]) if sys.argv[1:] else 9)
