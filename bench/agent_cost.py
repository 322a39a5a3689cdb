"""The agent's CPU time for each further sample at 20 kHz, and its memory, beside perf record."""

import re
import shutil
from pathlib import Path
from statistics import median

from measuring import (
    CARDPROF,
    PERF,
    agent,
    cpu_s,
    deep_stacks,
    peak_mb,
    rows,
    run,
    scratch,
    verdict,
)

SAMPLING = ("-e", "cpu-clock", "-F", 20000)
SHORT_S, LONG_S, ROUNDS = 1, 11, 3


def with_cardprof(program: Path, seconds: int, pid: int) -> tuple[float, int]:
    before_s = cpu_s(pid)
    flags = ("--card", "bench", "--call-graph", "fp", *SAMPLING)  # As perf's -g.
    run(CARDPROF, "record", "-o", "result", *flags, "--", program, seconds)
    spent_s, (row,) = cpu_s(pid) - before_s, rows("info", "result")
    print(f"  agent {spent_s:.2f} s for {row['samples']:,} samples, {row['lost']} lost")
    shutil.rmtree("result")
    return spent_s, row["samples"]


def with_perf(program: Path, seconds: int) -> tuple[float, int]:
    spent_s = run(*PERF, "record", "-z", "-g", *SAMPLING, "--", program, seconds).self_cpu_s
    samples = int(re.findall(r"SAMPLE events:\s+(\d+)", run(*PERF, "report", "--stats").output)[0])
    print(f"  perf  {spent_s:.2f} s for {samples:,} samples")
    return spent_s, samples


def marginal_ns(short: tuple[float, int], long: tuple[float, int]) -> float:
    return (long[0] - short[0]) / (long[1] - short[1]) * 1e9


def main() -> None:
    with scratch(), agent() as process:
        program, ours, theirs = deep_stacks(), [], []
        with_cardprof(program, 0, process.pid)  # Binaries cross the link only the first time.
        for _ in range(ROUNDS):
            ours.append(
                marginal_ns(*(with_cardprof(program, s, process.pid) for s in (SHORT_S, LONG_S)))
            )
            theirs.append(marginal_ns(*(with_perf(program, s) for s in (SHORT_S, LONG_S))))
        ratio, memory = median(ours) / median(theirs), peak_mb(process.pid)
        figure = f"{median(ours):.0f} ns, perf {median(theirs):.0f} ns, {ratio:.2f} times"
        verdict("CPU for each further sample", figure, ratio <= 1.2, "at most 1.2 times")
        verdict("peak resident memory", f"{memory:.1f} MB", memory <= 50, "at most 50 MB")


if __name__ == "__main__":
    main()
