"""DWARF unwinding of 200,000 samples of CPython, beside perf on the same perf.data."""

from pathlib import Path

from measuring import CARDPROF, PERF, keep_only_raw_data, run, scratch, verdict

from cardprof.results.result import Result
from cardprof.symbols.model import Kind

SAMPLES, FREQUENCY_HZ = 200_000, 5000
WORKLOAD = f"""
import ast, decimal, inspect, json, re, time, zlib
source = inspect.getsource(inspect)
while time.process_time() < {SAMPLES / FREQUENCY_HZ * 1.03}:
    text = ast.unparse(ast.parse(source))
    words = json.loads(json.dumps(sorted(re.findall(r"\\w+", text), key=str.lower)))
    zlib.compress(text.encode()), decimal.Decimal(len(words)).sqrt()
"""


def our_stacks() -> list[list[int]]:
    """Returns each sample's user frames as file offsets, innermost first, in order of time."""
    index = Result(Path("result"), Path("home/cache")).cards[0].index
    parents, labels = index.nodes["parent"].tolist(), index.nodes["label"].tolist()
    places = [
        offset if index.modules[m].kind == Kind.FILE else None
        for m, offset in index.locations.tolist()
    ]
    stacks = []
    for node in index.columns["node"][index.columns["time"].argsort(kind="stable")].tolist():
        stacks.append(stack := [])
        while node:
            if (offset := places[labels[node]]) is not None:
                stack.append(offset)
            node = parents[node]
    return stacks


def perfs_stacks() -> list[list[int]]:
    script = run(*PERF, "script", "--no-inline", "-F", "tid,ip").output
    stacks = (
        [int(word, 16) for word in block.split()[1:]]
        for block in script.split("\n\n")
        if block.strip()
    )
    return [[address for address in stack if address < 1 << 47] for stack in stacks]


def main() -> None:
    with scratch():
        sampling = ("--call-graph", "dwarf", "-e", "cpu-clock", "-F", FREQUENCY_HZ, "-m", 8192)
        run(*PERF, "record", *sampling, "--", "/usr/bin/python3", "-c", WORKLOAD)
        theirs = run(*PERF, "report", "--stdio", "--children", "-g", "none", "--no-inline")
        imported = run(CARDPROF, "import", "perf.data", "-o", "result")
        keep_only_raw_data("result")
        ours = run(CARDPROF, "report", "result")

        pairs = list(zip(our_stacks(), perfs_stacks(), strict=True))
        equal = sum(our_stack == perfs_stack for our_stack, perfs_stack in pairs) / len(pairs)
        print(
            f"{len(pairs):,} samples; perf report {theirs.wall_s:.1f} s; cardprof import "
            f"{imported.wall_s:.1f} s"
        )
        verdict("stacks equal to perf's", f"{equal:.2%}", equal >= 0.99, "99%")
        ratio = theirs.wall_s / ours.wall_s
        verdict(
            "unwinding and report",
            f"{ours.wall_s:.2f} s, {ratio:.1f} times faster",
            ratio >= 3,
            "3 times",
        )


if __name__ == "__main__":
    main()
