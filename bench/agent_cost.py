"""The CPU time that each further sample costs, beside perf.

agent_cost.py [agent] [whole]

`agent` is the agent alone, with frame pointers. `whole` is all from the sample to the first report,
with the default stacks.
"""

import re
import shutil
import sys
from pathlib import Path
from statistics import median

from measuring import (
    CARDPROF,
    PERF,
    agent,
    cpu_s,
    peak_mb,
    rows,
    run,
    scratch,
    verdict,
    with_frame_pointers,
)

SAMPLING = ("-e", "cpu-clock", "-F", 20000)
UNWINDING = ("-e", "cpu-clock", "-F", 4000)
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
    samples = perfs_samples()
    print(f"  perf  {spent_s:.2f} s for {samples:,} samples")
    return spent_s, samples


def perfs_samples() -> int:
    return int(re.findall(r"SAMPLE events:\s+(\d+)", run(*PERF, "report", "--stats").output)[0])


def marginal_ns(short: tuple[float, int], long: tuple[float, int]) -> float:
    return (long[0] - short[0]) / (long[1] - short[1]) * 1e9


def agent_alone() -> None:
    with scratch(), agent() as process:
        program, ours, theirs = with_frame_pointers("deep_stacks"), [], []
        with_cardprof(program, 0, process.pid)  # Binaries cross the link only the first time.
        for _ in range(ROUNDS):
            ours.append(
                marginal_ns(*(with_cardprof(program, s, process.pid) for s in (SHORT_S, LONG_S)))
            )
            theirs.append(marginal_ns(*(with_perf(program, s) for s in (SHORT_S, LONG_S))))
        ratio, memory = median(ours) / median(theirs), peak_mb(process.pid)
        figure = f"{median(ours):.0f} ns, perf {median(theirs):.0f} ns, {ratio:.2f} times"
        verdict("CPU for each further sample", figure, ratio <= 1, "at most perf's")
        verdict("peak resident memory", f"{memory:.1f} MB", memory <= 50, "at most 50 MB")


def all_of_cardprof(program: Path, seconds: int, pid: int) -> tuple[float, int]:
    """The program runs under the agent, so its time is not among that of `record`."""
    before_s = cpu_s(pid)
    flags = ("--card", "bench", *UNWINDING)
    spent_s = run(CARDPROF, "record", "-o", "result", *flags, "--", program, seconds).cpu_s
    spent_s += run(CARDPROF, "report", "result").cpu_s + cpu_s(pid) - before_s
    (row,) = rows("info", "result")
    print(f"  cardprof {spent_s:.2f} s for {row['samples']:,} samples, {row['lost']} lost")
    shutil.rmtree("result")
    return spent_s, row["samples"]


def all_of_perf(program: Path, seconds: int) -> tuple[float, int]:
    flags = ("--call-graph", "dwarf", "-m", 2048, *UNWINDING)
    spent_s = run(*PERF, "record", *flags, "--", program, seconds).self_cpu_s
    spent_s += run(*PERF, "report", "--stdio", "--children", "-g", "none", "--no-inline").cpu_s
    samples = perfs_samples()
    print(f"  perf     {spent_s:.2f} s for {samples:,} samples")
    return spent_s, samples


def whole() -> None:
    with scratch(), agent() as process:
        program, ours, theirs = with_frame_pointers("deep_stacks"), [], []
        all_of_cardprof(program, 0, process.pid)
        for _ in range(ROUNDS):
            short, long = (all_of_cardprof(program, s, process.pid) for s in (SHORT_S, LONG_S))
            ours.append(marginal_ns(short, long))
            theirs.append(marginal_ns(*(all_of_perf(program, s) for s in (SHORT_S, LONG_S))))
        ratio = median(ours) / median(theirs)
        figure = f"{median(ours):.0f} ns, perf {median(theirs):.0f} ns, {ratio:.2f} times"
        verdict("CPU for each further sample, to the report", figure, ratio <= 0.2, "a fifth")


if __name__ == "__main__":
    for name, part in (("agent", agent_alone), ("whole", whole)):
        if name in (sys.argv[1:] or [name]):
            part()
