"""From a million samples with deep stacks to the first report, beside perf report.

Both read the same perf.data, of node running TypeScript's compiler. It needs node and npm.
"""

import json
import re
from collections import Counter
from pathlib import Path

from measuring import CARDPROF, HERE, PERF, keep_only_raw_data, run, scratch, verdict

from cardprof.symbols.naming.demangle import demangle

CPU_SECONDS, FREQUENCY_HZ = 56, 20000
REPORT = (CARDPROF, "report", "result", "--format", "json")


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


def main() -> None:
    with scratch():
        run("npm", "install", "--no-save", "--prefix", ".", "typescript@5.9")
        workload = ("node", "--perf-basic-prof", HERE / "typescript.js", CPU_SECONDS)
        recorded = run(
            *PERF,
            "record",
            "-g",
            "-e",
            "cpu-clock",
            "-F",
            FREQUENCY_HZ,
            "-m",
            2048,
            "--",
            *workload,
        )
        try:
            theirs = run(
                *PERF,
                "report",
                "--stdio",
                "--children",
                "-g",
                "none",
                "--no-demangle",
                "--sort",
                "dso,sym",
            )
            usual = run(*PERF, "report", "--stdio", "--children", "-g", "none")
            imported, first = run(CARDPROF, "import", "perf.data", "-o", "result"), run(*REPORT)
        finally:
            Path(f"/tmp/perf-{recorded.output.strip()}.map").unlink()
        keep_only_raw_data("result")
        rebuilt = run(*REPORT)

        samples = sum(row["samples"] for row in json.loads(first.output)["rows"])
        print(f"{samples:,} samples, {Path('perf.data').stat().st_size / 1e6:.0f} MB")
        print(
            f"perf report --children -g none: {usual.wall_s:.1f} s, {usual.peak_mb:.0f} MB; by "
            f"module and symbol only: {theirs.wall_s:.1f} s"
        )
        ratio = usual.wall_s / rebuilt.wall_s
        figure = f"{rebuilt.wall_s:.2f} s, {rebuilt.peak_mb:.0f} MB, {ratio:.1f} times faster"
        verdict("first report, from the raw data alone", figure, ratio >= 10, "10 times")
        both_s = imported.wall_s + first.wall_s
        print(f"with the import: {both_s:.2f} s, {usual.wall_s / both_s:.1f} times faster")
        compare(rebuilt.output, theirs.output)


if __name__ == "__main__":
    main()
