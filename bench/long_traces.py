"""The host's memory, and the wait after the program, as a trace grows. It needs an OpenCL runtime.

    long_traces.py [calls] [launches]

It takes five minutes and 3 GB of disk.
"""

import shutil
import sys
import time
from statistics import median

from measuring import CARDPROF, HERE, rows, run, scratch, verdict


def record(mode: str, count: int) -> float:
    """Judges the peak memory of `record`, and returns how long it outlasted the program."""
    timed = "sh", "-c", '"$@"; date +%s.%N', "sh", "./long_trace", mode, count
    done = run(CARDPROF, "record", "-o", "result", "--", *timed)
    wait_s = time.time() - float(done.output)
    table = run(CARDPROF, "kernels", "result", *["--api"] * (mode == "calls"))
    name = "clGetKernelInfo" if mode == "calls" else "clEnqueueNDRangeKernel"
    kept = {row["name"]: row["count"] for row in rows("kernels", "result", "--api")}[name]
    lost = sum(rows("info", "result")[0]["trace_losses"].values())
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
    record("launches", 1000)  # This fills the runtime's cache of kernels.
    turns = [(record("launches", 10**6), record("launches", 10**7)) for _ in range(3)]
    few_s, many_s = map(median, zip(*turns, strict=True))
    verdict("the wait, 10M against 1M", f"{many_s / few_s:.2f} times", many_s <= 2 * few_s, "2")


if __name__ == "__main__":
    with scratch():
        programs = HERE.parent / "tests/programs"
        run("cc", "-O2", f"-I{programs}", HERE / "long_trace.c", "-lOpenCL", "-o", "long_trace")
        for part in (calls, launches):
            if part.__name__ in (sys.argv[1:] or [part.__name__]):
                part()
