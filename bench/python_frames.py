"""Whether samples get the Python frames of their own instant, and what that costs a program.

python bench/python_frames.py [SECONDS [ROUNDS]]

It uses Debian's Python 3.11, and the other versions that .ci/setup fetches.
"""

import os
import sys
from collections import Counter
from pathlib import Path
from statistics import median

from measuring import CARDPROF, HERE, run, scratch, verdict

TOOLS = Path(os.environ.get("CARDPROF_TEST_TOOLS", "/var/tmp/cardprof-test-tools"))
PROGRAMS = HERE.parent / "tests/programs/python"
INTERPRETERS = {
    f"3.{minor}": "/usr/bin/python3.11" if minor == 11 else TOOLS / f"python3.{minor}/bin/python"
    for minor in range(9, 15)
}
FIXED_WORK = """
import time
def descend(depth):
    return descend(depth - 1) if depth else sum(n * n for n in range(10_000_000))
start = time.process_time()
descend(40)
print(time.process_time() - start)
"""


def attribution(version: str, work: str, seconds: float) -> Counter[str]:
    """Returns how many native samples are under the right function, the wrong one, or neither."""
    result, command = f"{work}{version}", (PROGRAMS / "turns.py", "./turns.so", work, seconds)
    run(CARDPROF, "record", "-o", result, "--", INTERPRETERS[version], *command)
    counts: Counter[str] = Counter()
    for line in run(
        CARDPROF, "export", result, "--format", "folded", "-o", "-"
    ).output.splitlines():
        stack, _, count = line.rpartition(" ")
        frames = stack.split(";")
        for turn, other in (("first", "second"), ("second", "first")):
            if f"{work}_for_{turn}" in frames:
                kind = "right" if f"Turns.{turn}" in frames else "unknown"
                counts["wrong" if f"Turns.{other}" in frames else kind] += int(count)
    return counts


def main(seconds: float, rounds: int) -> None:
    run("cc", "-O2", "-shared", "-fPIC", PROGRAMS / "turns.c", "-o", "turns.so")
    for version in INTERPRETERS:
        for work, what in (("spin", "computing"), ("touch", "with page faults")):
            counts = attribution(version, work, seconds)
            right, wrong = (counts[kind] / counts.total() for kind in ("right", "wrong"))
            figure = f"{right:.2%} right and {wrong:.2%} wrong, of {counts.total():,} samples"
            is_met = right >= 0.98 and wrong <= 0.002
            verdict(f"{version}, {what}", figure, is_met, "at least 98% and at most 0.2%")

    program = (INTERPRETERS["3.11"], "-c", FIXED_WORK)
    ratios: dict[str, list[float]] = {"--no-python-frames": [], "--quiet": []}
    for n in range(rounds):
        alone = float(run(*program).output)
        for flag, found in ratios.items():
            recorded = run(CARDPROF, "record", "-q", flag, "-o", f"work{flag}{n}", "--", *program)
            found.append(float(recorded.output) / alone)
    for found, what in zip(ratios.values(), ("without", "with"), strict=True):
        print(
            f"CPU time {what} Python frames, 40 calls deep: {median(found):.3f} times that alone "
            f"({min(found):.2f} to {max(found):.2f} in {rounds} rounds)"
        )


if __name__ == "__main__":
    with scratch():
        main(float(sys.argv[1]) if sys.argv[1:] else 3, int(sys.argv[2]) if sys.argv[2:] else 9)
