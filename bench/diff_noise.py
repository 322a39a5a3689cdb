"""Whether `cardprof diff` keeps quiet about identical runs, and still finds a planted change.

    python bench/diff_noise.py [PAIRS]

The workload does fixed work of several kinds, so its shares move as a real program's do.
"""

import sys
from pathlib import Path
from statistics import median

from measuring import CARDPROF, HERE, rows, run, scratch, verdict

ROUNDS, HZ = 120, 4999
PLANTED_PAIRS, PLANTED_POINTS = 5, 0.10


def record(name: str, extra: float = 0) -> str:
    run(CARDPROF, "record", "-o", name, "-F", HZ, "--", Path("steady").absolute(), ROUNDS, extra)
    return name


def main() -> None:
    pairs = int(sys.argv[1]) if sys.argv[1:] else 20
    with scratch():
        run("cc", "-O1", "-fno-omit-frame-pointer", HERE / "steady.c", "-o", "steady", "-lm")
        tables = [rows("diff", record(f"a{n}"), record(f"b{n}")) for n in range(pairs)]
        quiet = sum(not any(row["significant"] for row in table) for table in tables)
        by_chance = sum(all(row["verdict"] == "noise" for row in table) for table in tables)
        largest = [100 * max(abs(row["change"]) for row in table) for table in tables]
        samples = median(sum(row["before_samples"] for row in table) for table in tables)
        print(
            f"{samples:,.0f} samples a run. A pair's largest change: median "
            f"{median(largest):.1f} points, at most {max(largest):.1f}. "
            f"Sampling alone explains {by_chance} of {pairs} pairs."
        )
        verdict("identical runs", f"{quiet} of {pairs} quiet", quiet >= 0.95 * pairs, "19 of 20")

        found = []
        for n, table in enumerate(tables[-PLANTED_PAIRS:], max(pairs - PLANTED_PAIRS, 0)):
            share = next(row["after_share"] for row in table if row["function"] == "multiply")
            extra = PLANTED_POINTS / (share * (1 - share - PLANTED_POINTS))
            changed = rows("diff", f"b{n}", record(f"c{n}", extra))
            found += [row for row in changed if row["function"] == "multiply"]
        marked = sum(row["significant"] for row in found)
        points = ", ".join(f"{100 * row['change']:+.1f}" for row in found)
        figure = f"{marked} of {len(found)} marked ({points} points)"
        verdict("10 points planted", figure, marked == len(found), "all")


if __name__ == "__main__":
    main()
