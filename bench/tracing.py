"""What tracing costs. It needs an OpenCL runtime, and the ITT library that .ci/setup fetches."""

import os
import sys
from pathlib import Path
from statistics import fmean, median

from measuring import CARDPROF, HERE, rows, run, scratch, verdict

PROGRAMS = HERE.parent / "tests/programs"
ITT = Path(os.environ.get("CARDPROF_TEST_TOOLS", "/var/tmp/cardprof-test-tools")) / "itt"


def record(result: str, *command: object) -> str:
    return run(CARDPROF, "record", "-o", result, "--", *command).output


def lost(result: str) -> int:
    return sum(rows("info", result)[0]["trace_losses"].values())


def itt() -> None:
    sources = (PROGRAMS / "itt_client.c", ITT / "lib/libittnotify.a")
    run("cc", "-O2", f"-I{ITT}/include", *sources, "-pthread", "-o", "client")
    rounds = [map(float, line.split()) for line in record("itt", "./client", "cost").splitlines()]
    task, clocks = map(fmean, zip(*rounds, strict=True))
    figure = f"{task:.0f} ns, {task / clocks:.2f} times two clock reads, {lost('itt')} lost"
    verdict("an ITT task", figure, task <= 3 * clocks and not lost("itt"), "3 times")


def launch() -> None:
    run("cc", "-O2", f"-I{PROGRAMS}", HERE / "launch_cost.c", "-lOpenCL", "-o", "launch_cost")
    runs = [list(map(int, record(f"turns{n}", "./launch_cost").split())) for n in range(9)]
    costs = sorted(traced / alone - 1 for traced, alone, _ in runs)
    figure = f"{median(costs):+.1%} ({costs[0]:+.1%} to {costs[-1]:+.1%} in {len(runs)} runs)"
    figure += f" on {median(alone for _, alone, _ in runs):,} ns; taking its times alone costs "
    figure += f"{median(least / alone - 1 for _, alone, least in runs):+.1%}"
    verdict("an empty launch", figure, median(costs) <= 0.1, "at most +10%")


def million() -> None:
    run("cc", "-O2", PROGRAMS / "opencl_launches.c", "-lOpenCL", "-pthread", "-o", "launches")
    record("few", "./launches", "threads", 250)  # On each of four.
    record("many", "./launches", "threads", 250_000)
    count = rows("kernels", "many")[0]["count"]
    figure = f"{count:,} kept, {lost('many')} records lost"
    verdict("a million launches", figure, count == 10**6 and not lost("many"), "none lost")
    turns = [[run(CARDPROF, "kernels", name).wall_s for name in ("few", "many")] for _ in range(9)]
    few, many = map(median, zip(*turns, strict=True))
    figure = f"{many:.3f} s, {many / few:.2f} times that on a thousand"
    verdict("`kernels` on them", figure, many < 2 * few, "under 2 times")


if __name__ == "__main__":
    with scratch():
        for part in (itt, launch, million):
            if part.__name__ in (sys.argv[1:] or [part.__name__]):
                part()
