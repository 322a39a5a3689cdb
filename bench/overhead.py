"""What recording at 1 kHz costs the program, and what starting and ending cost, beside perf."""

import shutil
from statistics import fmean, median, stdev

from measuring import CARDPROF, HERE, PERF, Run, run, scratch, verdict

PAIRS = 20
_T_AT_95_PERCENT = 2.093  # For 19 degrees of freedom.
# It times itself, so that neither tool's start-up counts.
TIMED = "bash", "-c", "TIMEFORMAT=%R; { time ./fixed_work 600; } 2>&1"


def pair(number: int, options: tuple[object, ...], *command: object) -> tuple[Run, Run]:
    """Returns cardprof's run and perf's. They take turns at going first."""
    shutil.rmtree("result", ignore_errors=True)
    perf = (*PERF, "record", "-g") if options else (*PERF, "record")
    tools = [(CARDPROF, "record", "-o", "result"), perf]
    step = -1 if number % 2 else 1
    ours, theirs = [run(*tool, *options, "--", *command) for tool in tools[::step]][::step]
    return ours, theirs


def main() -> None:
    with scratch():
        run("cc", "-O1", HERE.parent / "tests/programs/fixed_work.c", "-o", "fixed_work")
        timed = [pair(n, ("-e", "cpu-clock", "-F", 1000), *TIMED) for n in range(PAIRS)]
        extra = [float(ours.output) / float(theirs.output) - 1 for ours, theirs in timed]
        mean, error = fmean(extra), _T_AT_95_PERCENT * stdev(extra) / PAIRS**0.5
        figure = f"{mean:+.1%} ± {error:.1%}, at 95% confidence"
        verdict("the program's time, against that under perf", figure, mean <= error, "no more")

        empty = [pair(n, (), "true") for n in range(9)]
        ours, theirs = (median(one.wall_s for one in runs) for runs in zip(*empty, strict=True))
        figure = f"{ours:.2f} s, perf {theirs:.2f} s"
        verdict("record -- true", figure, ours - theirs <= 1, "at most 1.0 s more")


if __name__ == "__main__":
    main()
