"""Whether samples get the Python frames of their own instant, and what that costs a program.

python bench/python_frames.py [SECONDS [ROUNDS]]

It uses Debian's Python 3.11, and the other versions that .ci/setup fetches. With 0 seconds, it
measures only the cost.
"""

import os
import subprocess
import sys
from collections import Counter
from pathlib import Path
from statistics import quantiles

from measuring import CARDPROF, HERE, run, scratch, verdict

TOOLS = Path(os.environ.get("CARDPROF_TEST_TOOLS", "/var/tmp/cardprof-test-tools"))
PROGRAMS = HERE.parent / "tests/programs/python"
INTERPRETERS = {
    f"3.{minor}": "/usr/bin/python3.11" if minor == 11 else TOOLS / f"python3.{minor}/bin/python"
    for minor in range(9, 15)
}
# For each line that it reads, it works under that many different functions and prints the CPU time.
FIXED_WORK = """
import sys, time
def level0(): return sum(n * n for n in range(400_000))
for n in range(1, 101):
    exec(f"def level{n}(): return level{n - 1}()" + " + 0" * 200)
for depth in sys.stdin:
    start = time.process_time()
    globals()[f"level{int(depth)}"]()
    print(time.process_time() - start, flush=True)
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


def slowdown(rounds: int) -> None:
    """Prints the CPU time of recorded programs as a multiple of that of one alone.

    The programs take short turns, so that a change in the machine's speed hits all alike.
    """
    record = (CARDPROF, "record", "-q", "-o")
    prefixes = {
        "alone": (),
        "without": (*record, "without", "--no-python-frames", "--"),
        "with": (*record, "with", "--"),
    }
    programs = {
        name: subprocess.Popen(
            [*prefix, "/usr/bin/python3.11", "-c", FIXED_WORK],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        for name, prefix in prefixes.items()
    }

    def turn(name: str, depth: int) -> float:
        program = programs[name]
        assert program.stdin and program.stdout
        print(depth, file=program.stdin, flush=True)
        return float(program.stdout.readline())

    for depth in (10, 100):
        times = [{name: turn(name, depth) for name in programs} for _ in range(rounds)]
        for name in ("without", "with"):
            low, middle, high = quantiles(each[name] / each["alone"] for each in times)
            print(
                f"CPU time {name} Python frames, {depth} calls deep: {middle:.3f} times that alone "
                f"(quartiles {low:.2f} and {high:.2f} in {rounds} rounds)"
            )
    for program in programs.values():
        program.communicate()


def attributions(seconds: float) -> None:
    run("cc", "-O2", "-shared", "-fPIC", PROGRAMS / "turns.c", "-o", "turns.so")
    for version in INTERPRETERS:
        for work, what in (("spin", "computing"), ("touch", "with page faults")):
            counts = attribution(version, work, seconds)
            right, wrong = (counts[kind] / counts.total() for kind in ("right", "wrong"))
            figure = f"{right:.2%} right and {wrong:.2%} wrong, of {counts.total():,} samples"
            is_met = right >= 0.98 and wrong <= 0.002
            verdict(f"{version}, {what}", figure, is_met, "at least 98% and at most 0.2%")


if __name__ == "__main__":
    with scratch():
        if seconds := float(sys.argv[1]) if sys.argv[1:] else 3:
            attributions(seconds)
        slowdown(int(sys.argv[2]) if sys.argv[2:] else 100)
