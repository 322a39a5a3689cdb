"""From a perf.data of a million samples to the first report, beside perf report.

    first_report.py [native] [node]

`native` has 40-deep stacks that hardly ever repeat. `node` runs TypeScript's compiler, and needs
node and npm. Times are CPU seconds, and cardprof's include the import.
"""

import json
import re
import shutil
import sys
from collections import Counter
from pathlib import Path
from statistics import median

from measuring import CARDPROF, HERE, PERF, rows, run, scratch, verdict, with_frame_pointers

from cardprof.symbols.naming.demangle import demangle

CPU_SECONDS, ROUNDS = 52, 3
RECORD = (*PERF, "record", "-g", "-e", "cpu-clock", "-F", 20000, "-m", 2048, "--")
THEIRS = (*PERF, "report", "--stdio", "-g", "none")


def perf_shares(report: str) -> dict[str, list[tuple[float, float]]]:
    """Returns the self and total percentages of each function in perf's report, by its name."""
    shares: dict[str, list[tuple[float, float]]] = {}
    for total, self_share, symbol in re.findall(
        r"^\s*([\d.]+)%\s+([\d.]+)%.*?\[[.k]\] (.*?)\s*$", report, re.M
    ):
        shares.setdefault(demangle(symbol.encode()), []).append((float(self_share), float(total)))
    return shares


def compare(ours_json: str, theirs_text: str) -> None:
    """Prints the largest difference between the two tools' shares.

    JIT code is left out: where the map reuses an address, perf guesses and we do not.
    """
    rows, theirs = json.loads(ours_json)["rows"], perf_shares(theirs_text)
    namesakes = Counter(row["function"] for row in rows)
    pairs = [
        (row, theirs[name][0])
        for row in rows
        if row["module"] != "[Dynamic]"
        and namesakes[name := row["function"]] == 1
        and len(theirs.get(name, ())) == 1
    ]
    self_share = max(abs(100 * row["share"] - other[0]) for row, other in pairs)
    total = max(abs(100 * row["total_share"] - other[1]) for row, other in pairs)
    covered = sum(row["share"] for row, _ in pairs)
    figure = (
        f"at most {self_share:.2f} points in self and {total:.2f} in total share, over "
        f"{len(pairs):,} functions with {covered:.0%} of the samples"
    )
    verdict("difference from perf", figure, max(self_share, total) <= 0.1, "at most 0.1 points")


def ours() -> tuple[float, float]:
    """Returns the CPU time and the elapsed time of an import and its first report."""
    shutil.rmtree("result", ignore_errors=True)
    both = run(CARDPROF, "import", "perf.data", "-o", "result"), run(CARDPROF, "report", "result")
    return sum(each.cpu_s for each in both), sum(each.wall_s for each in both)


def measure() -> None:
    """Compares the two tools on ./perf.data."""
    turns = [(*ours(), run(*THEIRS, "--no-children").cpu_s) for _ in range(ROUNDS)]
    cpu_s, wall_s, flat_s = map(median, zip(*turns, strict=True))
    children_s, (info,) = run(*THEIRS, "--children").cpu_s, rows("info", "result")
    print(f"{info['samples']:,} samples; perf took {children_s:.1f} s, or {flat_s:.2f} s flat")
    figure = f"{cpu_s:.2f} s ({wall_s:.2f} s elapsed), {children_s / cpu_s:.1f} times faster"
    verdict("import and report, against --children", figure, children_s >= 15 * cpu_s, "15 times")
    ratio = cpu_s / flat_s
    verdict("against perf's flat report", f"{ratio:.1f} times its time", ratio <= 1.2, "1.2 times")
    seconds = info["duration_ns"] / 1e9
    for flags in (("--time", f"{seconds / 4}:{seconds * 0.75}"), ("--module", "vmlinux")):
        later_s = median(run(CARDPROF, "report", "result", *flags).cpu_s for _ in range(5))
        figure = f"{later_s:.2f} s, {flat_s / later_s:.1f} times faster than the flat one"
        verdict(f"a later report with {flags[0]}", figure, flat_s >= 5 * later_s, "5 times")
    by_function = run(*THEIRS, "--children", "--no-demangle", "--sort", "dso,sym")
    compare(run(CARDPROF, "report", "result", "--format", "json").output, by_function.output)


def native() -> None:
    run(*RECORD, with_frame_pointers("varied_stacks"), CPU_SECONDS)
    measure()


def node() -> None:
    run("npm", "install", "--no-save", "--prefix", ".", "typescript@5.9")
    pid = run(*RECORD, "node", "--perf-basic-prof", HERE / "typescript.js", CPU_SECONDS).output
    try:
        measure()
    finally:
        Path(f"/tmp/perf-{pid.strip()}.map").unlink()


if __name__ == "__main__":
    for workload in (native, node):
        if workload.__name__ in (sys.argv[1:] or [workload.__name__]):
            with scratch():
                workload()
