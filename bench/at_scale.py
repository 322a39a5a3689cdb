"""Reports, the wait at the end, resolving, memory and size at 1 and 10 million samples.

    at_scale.py [FOLDER]

perf and cardprof sample the same run of node with TypeScript's compiler. It takes half an hour and
5 GB of disk. A FOLDER keeps the recordings and perf's slowest times, for the next run to reuse.
"""

import json
import os
import shutil
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from measuring import CARDPROF, HERE, PERF, Run, keep_only_raw_data, rows, run, scratch, verdict

from cardprof.symbols.jit.events import Loaded, ReaderContext, Window
from cardprof.symbols.jit.jitdump import JitdumpReader

SAMPLING = "-e", "cpu-clock", "-F", 20000
CPU_SECONDS = {"1M": 52, "10M": 520}
FILTERS = (
    (),
    ("--time", "{quarter}:{three_quarters}"),
    ("--thread", "{tid}"),
    ("--module", "[Dynamic]"),
    ("--function", "Builtins_Load*"),
    ("--cpu", "0"),
    ("--group-by", "thread,module"),
)


def kept(name: str, measure: Callable[[], Any]) -> Any:
    """Returns what `measure` gives, or what it gave in an earlier run in this folder."""
    if not (path := Path(f"{name}.json")).exists():
        path.write_text(json.dumps(measure()))
    return json.loads(path.read_text())


def prepare() -> None:
    """Installs the workload. node is stripped, so that `resolve` has symbols to add."""
    run("npm", "install", "--no-save", "--prefix", ".", "typescript@5.9")
    Path("symbols").mkdir()
    shutil.copy(shutil.which("node") or sys.exit("this needs node"), "symbols/node")
    run("strip", "-o", "node", "symbols/node")
    cache = Path(PERF[-1]).absolute()  # perf adds nothing to a relative one, and exits with 0.
    run(*PERF[:-1], cache, "buildid-cache", "--add", "symbols/node")
    if not any(cache.rglob("elf")):
        sys.exit("perf did not take node's symbols")


def write_map(dump: Path, path: Path) -> None:
    """Writes a jitdump's names as a perf map, since `perf inject` would add to perf's time."""
    reader = JitdumpReader(ReaderContext(lambda _: "", lambda stamp, *_: stamp))
    loads = (e for e in reader.feed(dump.read_bytes(), Window(0, 0)) if isinstance(e, Loaded))
    path.write_bytes(b"".join(b"%x %x %s\n" % (e.start, e.load.size, e.load.name) for e in loads))


def record(size: str) -> dict[str, Any]:
    perf = *PERF, "record", "-N", "-g", *SAMPLING, "-m", 2048, "-o", f"{size}.data"
    workload = "./node", "--perf-prof", HERE / "typescript.js", CPU_SECONDS[size]
    timed = "sh", "-c", '"$@"; date +%s.%N', "sh", *perf, "--", *workload
    pid, ended_s = run(CARDPROF, "record", "-o", size, *SAMPLING, "--", *timed).output.split()
    wait_s = time.time() - float(ended_s)
    # Apart, because this process's peak memory would count as that of all its later children.
    with ProcessPoolExecutor(1) as pool:
        pool.submit(write_map, Path(f"jit-{pid}.dump"), Path(f"{size}.map")).result()
    for litter in (*Path().glob("jit-*.dump"), *Path().glob("isolate-*.log")):
        litter.unlink()
    return {"pid": pid, "wait_s": wait_s}


def perf_report(size: str, pid: str, children: str) -> tuple[float, float]:
    shutil.copy(f"{size}.map", map_file := f"/tmp/perf-{pid}.map")
    try:
        done = run(*PERF, "report", "-i", f"{size}.data", "--stdio", children, "-g", "none")
    finally:
        os.unlink(map_file)
    return done.wall_s, done.peak_mb


def perf_children_s(size: str, pid: str) -> float:
    """Returns the time of `perf report --children`.

    It is measured afresh each time, as the machine's speed drifts, unless it needs many minutes.
    """
    report = partial(perf_report, size, pid, "--children")
    return float((report() if size == "1M" else kept(f"{size}-perf", report))[0])


def first_report(size: str) -> Run:
    keep_only_raw_data(size)
    return run(CARDPROF, "report", size)


def resolve_s(size: str) -> float:
    run(CARDPROF, "resolve", size, "--reset-search-dirs")
    return run(CARDPROF, "resolve", size, "--search-dir", "symbols").wall_s


def measure(size: str) -> dict[str, float]:
    recorded = kept(f"{size}-recorded", lambda: record(size))
    resolved_s = median(resolve_s(size) for _ in range(3))
    flat_s, perf_mb = median(perf_report(size, recorded["pid"], "--no-children") for _ in range(3))
    pairs = [(perf_children_s(size, recorded["pid"]), first_report(size)) for _ in range(3)]
    children_s, first = sorted(pairs, key=lambda pair: pair[0] / pair[1].wall_s)[1]

    (info,) = rows("info", size)
    print(f"{size}: {info['samples']:,} samples; perf {children_s:.1f} s, or {flat_s:.1f} s flat")
    ratio = children_s / first.wall_s
    figure = f"{first.wall_s:.2f} s, {ratio:.1f} times faster"
    verdict("first report, against --children", figure, ratio >= 15, "15 times")
    ratio = first.wall_s / flat_s
    verdict("against perf's flat one", f"{ratio:.2f} times its time", ratio <= 1.2, "1.2 times")
    seconds, goal = info["duration_ns"] / 1e9, {"1M": 5, "10M": 25}[size]
    known = {"quarter": seconds / 4, "three_quarters": seconds * 0.75, "tid": recorded["pid"]}
    for words in FILTERS:
        flags = [word.format(**known) for word in words]
        times = [run(CARDPROF, "report", size, *flags).wall_s for _ in range(4)]
        ratio = flat_s / median(times[1:])
        figure = f"{median(times[1:]):.2f} s, {ratio:.1f} times faster; at first {times[0]:.2f} s"
        verdict(" ".join(["later report", *words[:1]]), figure, ratio >= goal, f"{goal} times")
    if size == "10M":
        figure = f"{first.peak_mb:.0f} MB, {first.peak_mb / perf_mb:.2f} of perf's"
        verdict("peak memory", figure, first.peak_mb <= perf_mb / 4, "a quarter")
    raw = sum(path.stat().st_size for path in Path(size, "raw").iterdir())
    ratio = Path(f"{size}.data").stat().st_size / raw
    verdict("raw/", f"{raw / 1e6:.0f} MB, 1/{ratio:.1f} of perf.data", ratio >= 10, "a tenth")
    return {"wait from the exit to the summary": recorded["wait_s"], "re-resolve": resolved_s}


def main() -> None:
    folder = Path(sys.argv[1]).absolute() if sys.argv[1:] else None
    with scratch():
        if folder:
            folder.mkdir(exist_ok=True)
            os.chdir(folder)
            os.environ["CARDPROF_HOME"] = str(folder / "home")
        kept("prepared", prepare)
        small, large = map(measure, CPU_SECONDS)
        for what, goal in zip(small, (2, 1.5), strict=True):
            ratio = large[what] / small[what]
            figure = f"{large[what]:.2f} s against {small[what]:.2f} s, {ratio:.2f} times"
            verdict(f"{what} at 10M against 1M", figure, ratio <= goal, f"{goal} times")


if __name__ == "__main__":
    main()
