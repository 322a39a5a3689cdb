"""How `merge` and `report` grow with the ranks of a job: ranks.py [RANKS].

Each rank is a real recording of `sort`, made by itself with the variables of torchrun. A quarter of
them are merged and reported, and then all.
"""

import os
import random
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from measuring import CARDPROF, rows, run, scratch, verdict


def record(rank: int, size: int) -> None:
    variables = (f"RANK={rank}", "LOCAL_RANK=0", f"WORLD_SIZE={size}")
    command = ("sort", "--parallel=1", "-o", os.devnull, "numbers")
    run("env", *variables, CARDPROF, "record", "-q", "-o", f"r{rank}", "--", *command)


def measure(count: int) -> tuple[int, dict[str, float]]:
    merged = f"all{count}"
    steps = {"merge": run(CARDPROF, "merge", *(f"r{rank}" for rank in range(count)), "-o", merged)}
    for words in ("report", "report --imbalance", "advise"):
        steps[words] = run(CARDPROF, *words.split(), merged)
    samples = sum(row["samples"] for row in rows("info", merged))
    size_mb = sum(path.stat().st_size for path in Path(merged).rglob("*")) / 1e6
    said = ", ".join(f"{name} {r.wall_s:.2f} s in {r.peak_mb:.0f} MB" for name, r in steps.items())
    print(f"{count} ranks, {samples:,} samples, {size_mb:,.0f} MB on disk: {said}")
    return samples, {name: done.wall_s for name, done in steps.items()}


if __name__ == "__main__":
    ranks = int(sys.argv[1]) if sys.argv[1:] else 256
    with scratch():
        Path("numbers").write_text("".join(f"{random.random()}\n" for _ in range(150_000)))
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            list(pool.map(record, range(ranks), [ranks] * ranks))
        (few, short), (many, long) = measure(ranks // 4), measure(ranks)
        for step in long:
            growth = long[step] / short[step]
            verdict(
                step, f"{growth:.2f} times", growth <= many / few, f"{many / few:.2f}, as samples"
            )
