"""fleet.py [PART...]: what recording into a store costs, by the hour and by the card.

The parts are `cost`, `flat` and `agents`. Without any, all run. The first two need root, since they
make a cgroup, so that only this script's own programs are recorded.
"""

import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil
from measuring import CARDPROF, HERE, agent, cpu_s, peak_mb, rows, run, scratch, service, verdict
from services import Footprint, disk_bytes

from cardprof.results.index.summary import UNSAMPLED
from cardprof.store import parts
from cardprof.store.place import Place

ROUNDS, WINDOWS, AGENTS, REPLAYED_S = 8, 1000, 250, 130
RATE_HZ, BUSY_CORES = 19, 8
COMPRESS = "xz -6 -c -T1 data | wc -c"


def configured(**store: object) -> tuple[object, ...]:
    """Returns the command of a daemon with a store."""
    settings = {"store": {"url": "store", **store}, "metrics": "off"}
    Path("daemon.yaml").write_text(json.dumps(settings))
    return CARDPROF, "daemon", "--config", "daemon.yaml"


@contextmanager
def cgroup() -> Iterator[Path]:
    own = Path("/proc/self/cgroup").read_text().partition("0::")[2].strip().strip("/")
    top = next(p for p in map(Path, ("/sys/fs/cgroup/unified", "/sys/fs/cgroup")) if p.is_dir())
    (folder := top / own / f"cardprof-bench-{os.getpid()}").mkdir()
    try:
        yield folder
    finally:
        time.sleep(1)
        folder.rmdir()


def within(folder: Path, script: str) -> tuple[str, ...]:
    return "sh", "-c", f"echo $$ >{folder}/cgroup.procs; {script}"


def stored() -> int:
    return sum(p.last - p.first + 1 for p in parts.current(parts.listed(Place("store"))))


def write_data(megabytes: int) -> None:
    run("sh", "-c", f"tar c /usr/include /usr/lib/python3 2>&1 | head -c {megabytes}M >data")


def cost() -> None:
    """Runs xz on every core, by turns within the recorded cgroup and outside it."""
    write_data(12)
    cores = len(os.sched_getaffinity(0))
    work = f"{' & '.join([COMPRESS] * cores)}; wait"
    with cgroup() as folder, agent("--config", allowing_attach()) as card:
        with service(*configured(cgroup=str(folder))) as daemon:
            run(*within(folder, work))
            ratios, agent_s, busy_s = [], 0.0, 0.0
            began_s, daemon_s, windows = time.monotonic(), cpu_s(daemon.pid), stored()
            for _ in range(ROUNDS):
                alone, before_s = run("sh", "-c", work), cpu_s(card.pid)
                recorded = run(*within(folder, work))
                agent_s += cpu_s(card.pid) - before_s
                busy_s += recorded.wall_s
                ratios.append(recorded.wall_s / alone.wall_s)
            daemon_share = (cpu_s(daemon.pid) - daemon_s) / (time.monotonic() - began_s)
            print(f"the daemon: {daemon_share:.2%} of a core, {stored() - windows} windows")
        time.sleep(3)
    ratio = statistics.median(ratios)
    figure = f"{ratio:.3f} times, from {min(ratios):.3f} to {max(ratios):.3f}"
    verdict("xz's time", figure, ratio < 1.01, "under 1.01")
    # As many samples as eight cores give.
    frequency_hz = RATE_HZ * BUSY_CORES // cores
    with (
        cgroup() as folder,
        agent("--config", allowing_attach(), name="other") as card,
        service(*configured(cgroup=str(folder), frequency_hz=frequency_hz, cards=["other"])),
    ):
        run(*within(folder, work))
        before_s = cpu_s(card.pid)
        elapsed_s = sum(run(*within(folder, work)).wall_s for _ in range(2))
        share = (cpu_s(card.pid) - before_s) / elapsed_s
    with agent(name="launching") as card:
        flags = ("--card", "launching", "--store", "store", "-F", frequency_hz)
        endless = " & ".join(["timeout 22 xz -c /dev/urandom >/dev/null"] * cores)
        command = (CARDPROF, "record", "-q", *flags, "--", "sh", "-c", f"{endless}; wait")
        with subprocess.Popen(list(map(str, command))):
            time.sleep(5)
            before_s = cpu_s(card.pid)
            time.sleep(15)
            print(f"the agent of a launched program: {(cpu_s(card.pid) - before_s) / 15:.2%}")
    print(f"the agent with {cores} busy cores: {agent_s / busy_s:.2%} of a core")
    verdict("the agent with the samples of 8", f"{share:.2%} of a core", share < 0.01, "under 1%")


def allowing_attach() -> Path:
    (path := Path("agent.yaml")).write_text("allow_attach: true\nspool: spool\n")
    return path


def flat() -> None:
    """Records short programs that come and go, in windows of half a second."""
    write_data(1)
    loop = "while [ ! -e done ]; do head -c 200k data | gzip | wc -c >/dev/null; sleep 0.2; done"
    with ExitStack() as stack:
        folder = stack.enter_context(cgroup())
        card = stack.enter_context(agent("--config", allowing_attach()))
        settings = configured(cgroup=str(folder), window_s=0.5, frequency_hz=997, compact_minutes=1)
        daemon = stack.enter_context(service(*settings))
        stack.enter_context(subprocess.Popen(within(folder, loop)))
        stack.callback(Path("done").touch)
        seen = []
        for count in (WINDOWS // 10, WINDOWS // 10 + WINDOWS // 2, WINDOWS // 10 + WINDOWS):
            while stored() < count:
                time.sleep(2)
            seen.append([Footprint.of(psutil.Process(each.pid)) for each in (daemon, card)])
            disk = (f"{disk_bytes(Path(each)) / 1e6:.1f} MB" for each in ("spool", "home/results"))
            said = "after {:,} windows: daemon {}; agent {}; spool {}; on the host {}"
            print(said.format(count, *seen[-1], *disk), flush=True)
    for name, then, now in zip(("daemon", "agent"), seen[0], seen[-1], strict=True):
        is_flat = now.memory_mb < 1.05 * then.memory_mb and now.descriptors <= then.descriptors + 8
        verdict(f"the {name}", f"from {then} to {now}", is_flat, "within 5%")


def agents() -> None:
    """Each agent replays a recording that has as many samples as eight busy cores give."""
    write_data(8)
    script = (
        f"end=$(($(date +%s) + {REPLAYED_S})); while [ $(date +%s) -lt $end ]; do {COMPRESS}; done"
    )
    replayed = os.environ.get("REPLAYED", "replayed")
    if not os.path.exists(replayed):
        flags = ("-o", replayed, "--no-utilisation", "-F", RATE_HZ * BUSY_CORES)
        run(CARDPROF, "record", *flags, "--", "sh", "-c", script)
    info = rows("info", replayed)[0]
    each = info["samples"] - (info["unsampled"] or 0)
    with (
        service(sys.executable, HERE / "replay_agents.py", replayed, AGENTS, 0),
        service(*configured()) as daemon,
    ):
        began_s, first = time.monotonic(), {}
        # All cards' windows end at the same times, so any whole minute has one of each card.
        time.sleep(REPLAYED_S - 62)
        before_s, windows = cpu_s(daemon.pid), stored()
        time.sleep(60)
        cores, windows = (cpu_s(daemon.pid) - before_s) / 60, stored() - windows
        figure = f"{windows} windows, with {cores:.2f} cores"
        verdict("a minute", figure, windows >= 0.95 * AGENTS, f"about {AGENTS} windows")
        while len(first) < AGENTS:
            time.sleep(5)
            # Once its recording has ended, the daemon starts a card again.
            sessions = sorted({part[:2] for part in parts.listed(Place("store"))}, reverse=True)
            names = {path.name for path in Path("home/results").iterdir()}
            first = {card: name for card, name in dict(sessions).items() if name not in names}
        elapsed_s, used_s, windows = time.monotonic() - began_s, cpu_s(daemon.pid), stored()
        footprint, most_mb = Footprint.of(psutil.Process(daemon.pid)), peak_mb(daemon.pid)
    place = Place("store")
    found = [
        part for part in parts.current(parts.listed(place)) if first[part.card] == part.session
    ]
    tables = (place.read(part.name(parts.SAMPLES), ["samples", "function"]) for part in found)
    taken = (row for table in tables for row in table.to_pylist() if row["function"] != UNSAMPLED)
    missing = AGENTS * each - sum(row["samples"] for row in taken)
    print(
        f"{AGENTS} agents, {each:,} samples each: all stored after {elapsed_s:.0f} s, in "
        f"{windows:,} windows of {disk_bytes(Path('store')) / windows / 1e3:.0f} kB; the daemon "
        f"took {used_s:.0f} s of CPU, {footprint}, and at most {most_mb:.0f} MB"
    )
    verdict("samples lost", str(missing), not missing, "none")


if __name__ == "__main__":
    known = {part.__name__: part for part in (cost, flat, agents)}
    if set(sys.argv[1:]) - known.keys():
        sys.exit(__doc__)
    for chosen in sys.argv[1:] or known:
        with scratch():
            known[chosen]()
