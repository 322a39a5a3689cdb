"""Annotating one function of a million samples, beside perf annotate.

Both read the same recording: of node running TypeScript's compiler, which needs node and npm, or
with `annotate.py small`, of a program so small that starting is most of either tool's time.
`annotate.py PERF_DATA FUNCTION` uses a recording of yours instead.
"""

import re
import sys
from pathlib import Path

from measuring import CARDPROF, HERE, PERF, rows, run, scratch, verdict

CPU_SECONDS, FREQUENCY_HZ, ROUNDS = 54, 20000, 5


def record(is_small: bool) -> Path:
    if is_small:
        flags = ("-O1", "-g", "-fno-omit-frame-pointer", "-fno-optimize-sibling-calls")
        run("cc", *flags, HERE / "deep_stacks.c", "-o", "deep_stacks")
    else:
        run("npm", "install", "--no-save", "--prefix", ".", "typescript@5.9")
    workload = ("./deep_stacks",) if is_small else ("node", HERE / "typescript.js")
    sampling = ("-g", "-e", "cpu-clock", "-F", FREQUENCY_HZ, "-m", 2048)
    run(*PERF, "record", *sampling, "--", *workload, CPU_SECONDS)
    return Path("perf.data")


def main() -> None:
    given = [str(Path(sys.argv[1]).absolute()), sys.argv[2]] if sys.argv[2:] else []
    with scratch():
        data = given[0] if given else record(sys.argv[1:] == ["small"])
        imported = run(CARDPROF, "import", data, "-o", "result")
        function = given[1] if given else rows("report", "result")[0]["function"]
        peer = (*PERF, "annotate", "--stdio", "-n", "-i", data, "-s", function)
        pairs = [(run(CARDPROF, "annotate", "result", function), run(*peer)) for _ in range(ROUNDS)]
        ours, theirs = (min(runs, key=lambda done: done.cpu_s) for runs in zip(*pairs, strict=True))
        total = sum(row["samples"] for row in rows("info", "result"))
        print(f"{function}, in {total:,} samples; the import took {imported.cpu_s:.2f} s of CPU")
        floor = min(run(CARDPROF, "info", "result").cpu_s for _ in range(ROUNDS))
        print(f"starting and opening the result, as `cardprof info` does: {floor:.2f} s of CPU")
        for clock, ours_s, theirs_s in (
            ("CPU", ours.cpu_s, theirs.cpu_s),
            ("wall", ours.wall_s, theirs.wall_s),
        ):
            figure = f"{ours_s:.2f} s beside {theirs_s:.2f} s, {ours_s / theirs_s:.2f} of perf's"
            verdict(f"{clock} time", figure, ours_s <= theirs_s / 3, "at most a third")

        listed = re.findall(r"^\s*(\d+)\s*:\s+([0-9a-f]+):", theirs.output, re.M)
        expected = {int(address, 16): int(count) for count, address in listed if int(count)}
        found = {r["address"]: r["samples"] for r in rows("annotate", "result", function)}
        equal = sum(found.get(address) == count for address, count in expected.items())
        figure = f"{equal} of {len(expected)} sampled instructions"
        verdict("counts equal to perf's", figure, 0 < equal == len(expected), "all")


if __name__ == "__main__":
    main()
