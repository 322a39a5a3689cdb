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
    """Traced and untraced runs take turns within one session, so both are sampled alike."""
    turn = "./launches each 10000; env -u OPENCL_LAYERS ./launches each 10000"
    times = record("turns", "sh", "-c", f"for n in $(seq 25); do {turn}; done").split()
    traced, alone = (list(map(float, times[n::2])) for n in (0, 1))
    ratios = sorted(own / other for own, other in zip(traced, alone, strict=True))
    figure = (
        f"{median(traced):.0f} ns against {median(alone):.0f} ns; the pairs' median ratio is "
        f"{median(ratios):.3f}, and their quartiles {ratios[6]:.3f} and {ratios[18]:.3f}"
    )
    verdict("an empty launch", figure, median(ratios) <= 1.1, "1.1")


def million() -> None:
    record("few", "./launches", "each", 1000)
    record("many", "./launches", "each", 10**6)
    count = rows("kernels", "many")[0]["count"]
    figure = f"{count:,} kept, {lost('many')} records lost"
    verdict("a million launches", figure, count == 10**6 and not lost("many"), "none lost")
    turns = [[run(CARDPROF, "kernels", name).wall_s for name in ("few", "many")] for _ in range(9)]
    few, many = map(median, zip(*turns, strict=True))
    figure = f"{many:.3f} s, {many / few:.2f} times that on a thousand"
    verdict("`kernels` on them", figure, many < 2 * few, "under 2 times")


if __name__ == "__main__":
    with scratch():
        run("cc", "-O2", PROGRAMS / "opencl_launches.c", "-lOpenCL", "-pthread", "-o", "launches")
        for part in (itt, launch, million):
            if part.__name__ in (sys.argv[1:] or [part.__name__]):
                part()
