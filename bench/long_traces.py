"""The memory of `record` and of tables, and the wait after the program, as a trace grows.

    long_traces.py [calls] [launches]

It takes six minutes and 4 GB of disk, and needs an OpenCL runtime.
"""

import shutil
import sys
import time
from statistics import median

from measuring import CARDPROF, HERE, rows, run, scratch, verdict


def tables(title: str, mode: str) -> None:
    """Judges the peak memory of the tables that go through all of a trace."""
    length_s = rows("info", "result")[0]["duration_ns"] / 1e9
    middle = "--time", f"{length_s / 10:.3f}:{length_s * 9 / 10:.3f}"
    commands = [("kernels", "--api", *middle), ("report", "--event", "wall-time")]
    if mode == "launches":
        commands += [("kernels", *middle), ("kernels", "--devices", "--process", "long_trace")]
        for event in ("device-time", "device-idle"):
            commands += [("report", "--event", event), ("report", "--event", event, *middle)]
    for name, *flags in commands:
        done = run(CARDPROF, name, "result", *flags)
        figure = f"{done.peak_mb:.0f} MB and {done.wall_s:.1f} s"
        verdict(f"{title}, {name} {' '.join(flags)}", figure, done.peak_mb < 500, "under 500 MB")


def record(mode: str, count: int, is_read: bool = True) -> float:
    """Judges the peak memory of `record`, and returns how long it outlasted the program."""
    timed = "sh", "-c", '"$@"; date +%s.%N', "sh", "./long_trace", mode, count
    done = run(CARDPROF, "record", "-o", "result", "--", *timed)
    wait_s = time.time() - float(done.output)
    table = run(CARDPROF, "kernels", "result", *["--api"] * (mode == "calls"))
    name = "clGetKernelInfo" if mode == "calls" else "clEnqueueNDRangeKernel"
    kept = {row["name"]: row["count"] for row in rows("kernels", "result", "--api")}[name]
    lost = sum(rows("info", "result")[0]["trace_losses"].values())
    if is_read:
        tables(f"{count:,} {mode}", mode)
    shutil.rmtree("result")
    figure = f"{done.peak_mb:.0f} MB, with {kept:,} kept and {lost:,} records lost; "
    figure += f"`record` ended {wait_s:.2f} s after the program, and `kernels` took "
    figure += f"{table.wall_s:.2f} s"
    is_met = done.peak_mb < 500 and kept >= count and not lost
    verdict(f"{count:,} {mode}", figure, is_met, "under 500 MB, none lost")
    return wait_s


def calls() -> None:
    for millions in (1, 10, 40):
        record("calls", millions * 10**6)


def launches() -> None:
    record("launches", 1000, is_read=False)  # This fills the runtime's cache of kernels.
    turns = [[record("launches", 10**n, is_read=not turn) for n in (6, 7)] for turn in range(3)]
    few_s, many_s = map(median, zip(*turns, strict=True))
    verdict("the wait, 10M against 1M", f"{many_s / few_s:.2f} times", many_s <= 2 * few_s, "2")


if __name__ == "__main__":
    with scratch():
        programs = HERE.parent / "tests/programs"
        run("cc", "-O2", f"-I{programs}", HERE / "long_trace.c", "-lOpenCL", "-o", "long_trace")
        for part in (calls, launches):
            if part.__name__ in (sys.argv[1:] or [part.__name__]):
                part()
