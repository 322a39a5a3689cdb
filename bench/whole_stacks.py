"""How many stacks of real programs reach their thread's entry, and what they cost to store.

Usage: whole_stacks.py [NAME...] [--python PYTHON] [-- COMMAND...]
PYTHON has numpy and PyTorch. A command after -- is measured in place of the usual programs. If perf
is installed, each program also runs under `perf record --call-graph dwarf`, as a second opinion.
"""

import argparse
import os
import random
import shutil
import sys
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

from measuring import CARDPROF, HERE, PERF, rows, run, sample_bytes, scratch, verdict

from cardprof.results.result import Result
from cardprof.symbols.model import Kind

NUMPY = """
import numpy as np, time
a, began = np.random.rand(600, 600), time.process_time()
while time.process_time() - began < 3:
    a @ a, np.sort(a), np.fft.fft(a), np.linalg.svd(a[:150, :150]), np.exp(a)
    sum(i * i for i in range(50000))
"""
TORCH = """
import time, torch
from torch import nn
model = nn.Sequential(
    nn.Conv2d(3, 32, 3), nn.ReLU(), nn.Conv2d(32, 32, 3), nn.BatchNorm2d(32), nn.Flatten(2),
    nn.Linear(784, 256), nn.TransformerEncoderLayer(256, 4, batch_first=True))
optimiser, batch = torch.optim.AdamW(model.parameters()), torch.randn(16, 3, 32, 32)
began = time.process_time()
while time.process_time() - began < 4:
    optimiser.zero_grad(), model(batch).square().mean().backward(), optimiser.step()
"""
TOOLS = Path(os.environ.get("CARDPROF_TEST_TOOLS", "/var/tmp/cardprof-test-tools"))

Place = tuple[str, int]  # A file's name, and an offset in it.


def programs(python: str) -> Iterator[tuple[str, list[object]]]:
    numbers = random.Random(0).sample(range(10**7), 1_500_000)
    Path("numbers").write_text("".join(f"{number}\n" for number in numbers))
    yield "sort", ["sort", "-o", "/dev/null", "numbers"]
    run("cc", "-O2", "-pthread", HERE.parent / "tests/programs/stacks.c", "-o", "stacks")
    yield "c", ["./stacks", *10 * ["deep"]]
    yield "numpy", [python, "-c", NUMPY]
    yield "torch", [python, "-c", TORCH]
    gaussian, uncached = HERE.parent / "examples/gaussian.py", "PYOPENCL_NO_CACHE=1"
    yield "pocl", ["env", uncached, sys.executable, gaussian]
    if (library := TOOLS / "intel/lib/libintelocl.so").exists():
        choice = (
            f"OCL_ICD_VENDORS={library}",
            f"OCL_ICD_FILENAMES={library}",
            "PYOPENCL_CTX=intel",
        )
        folder = f"LD_LIBRARY_PATH={library.parent}"
        yield "intel", ["env", uncached, *choice, folder, TOOLS / "intel/bin/python", gaussian]


def our_stacks(result: str) -> Counter[tuple[Place | None, ...]]:
    """Returns how many samples have each stack, innermost first. A frame in no file is None."""
    with Result(Path(result), Path("home/cache")) as opened:
        index = opened.cards[0].index
        parents, labels = index.nodes["parent"].tolist(), index.nodes["label"].tolist()
        places = [
            (index.modules[m].name, offset) if index.modules[m].kind == Kind.FILE else None
            for m, offset in index.locations.tolist()
        ]
        stacks: Counter[tuple[Place | None, ...]] = Counter()
        for node, count in Counter(index.columns["node"].tolist()).items():
            stack = []
            while node:
                stack.append(places[labels[node]])
                node = parents[node]
            stacks[tuple(stack)] += count
    return stacks


def compare_with_perf(command: list[object]) -> None:
    """Prints how many of the result's calls perf also finds, in a run of its own.

    Only callees that perf has seen count. Two runs never sample quite the same calls.
    """
    sampling = ("--call-graph", "dwarf,65528", "-e", "cpu-clock:u", "-F", 199)
    run(*PERF, "record", "-o", "perf.data", *sampling, "--", *command, keep_output=False)
    script = run(*PERF, "script", "--no-inline", "--max-stack", 512, "-F", "tid,ip,dso").output
    theirs: set[tuple[Place, Place]] = set()
    for block in script.split("\n\n"):
        lines = [line.split(None, 1) for line in block.strip().splitlines()[1:]]
        frames = [(path.strip("()").rpartition("/")[2], int(at, 16)) for at, path in lines]
        theirs.update(pairwise(frames[1:]))
    known = {callee for callee, _ in theirs}
    same = total = 0
    for stack, count in our_stacks("result").items():
        for callee, caller in pairwise(stack[1:]):
            if caller and callee in known:
                total += count
                same += count if (callee, caller) in theirs else 0
    if total:
        print(f"        {same / total:.2%} of {total:,} calls are also in a run under perf")


def measure(name: str, command: list[object]) -> None:
    shutil.rmtree("result", ignore_errors=True)
    run(CARDPROF, "record", "-o", "result", "--", *command, keep_output=False)
    row = rows("info", "result")[0]
    whole, size = 1 - row["cut_stacks"] / row["samples"], sample_bytes("result") / row["samples"]
    figure = f"{whole:.2%} of {row['samples']:,}, {row['lost']} lost"
    verdict(f"{name}, whole stacks", figure, whole >= 0.99, "99%")
    verdict(f"{name}, bytes a sample", f"{size:.0f}", size <= 250, "at most 250")
    if shutil.which("perf"):
        compare_with_perf(command)


def main() -> None:
    words, command = sys.argv[1:], None
    if "--" in words:
        words, command = words[: words.index("--")], words[words.index("--") + 1 :]
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--python", default=sys.executable)
    options = parser.parse_args(words)
    with scratch():
        for name, chosen in [(command[0], command)] if command else programs(options.python):
            if name in (options.names or [name]):
                measure(name, list(chosen))


if __name__ == "__main__":
    main()
