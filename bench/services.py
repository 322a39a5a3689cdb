"""services.py [PART...]: the services under load, over many sessions, and at rest.

The parts are `agents`, `sessions` and `rest`. Without any, all run.
"""

import sys
import time
from pathlib import Path
from typing import NamedTuple

import psutil
from measuring import (
    CARDPROF,
    HERE,
    agent,
    cpu_s,
    peak_mb,
    rows,
    run,
    scratch,
    service,
    verdict,
    with_frame_pointers,
)

from cardprof.common.link import unix_channel
from cardprof.proto import daemon_pb2 as pb
from cardprof.proto.agent_pb2 import Launch, Plan
from cardprof.proto.daemon_pb2_grpc import DaemonStub

PARTS = {"agents", "sessions", "rest"}
AGENTS, RATE, SECONDS = 64, 2000, 60
SESSIONS, WARM_UP_SESSIONS, IDLE_S = 1000, 100, 60
TIMED_SESSIONS = 100
GROWTH_MB = {"agent": 1, "daemon": 10}
GROWTH_THREADS = 4  # gRPC's pools grow to the most calls that there have been at once.


def record(daemon: DaemonStub, cards: list[str]) -> list[pb.Session]:
    """Runs one session on each card, all at once, and returns their final states."""
    plan = Plan(launch=Launch(command=[b"sh", b"-c", b"ls -R /usr/include | wc"]))
    started = [
        daemon.StartSession(pb.StartSessionRequest(cards=[card], plan=plan)) for card in cards
    ]
    requests = (pb.WatchSessionRequest(session=s.id, without_output=True) for s in started)
    return [list(daemon.WatchSession(request))[-1].session for request in requests]


def many_agents(daemon: DaemonStub, pid: int) -> None:
    sampling = ("-e", "cpu-clock", "-F", 10 * RATE)
    run(
        CARDPROF,
        "record",
        "-o",
        "replayed",
        *sampling,
        "--",
        with_frame_pointers("deep_stacks"),
        SECONDS / 10 * 1.02,
    )
    each = rows("info", "replayed")[0]["samples"]
    with service(sys.executable, HERE / "replay_agents.py", "replayed", AGENTS, RATE):
        began_s, before_s = time.monotonic(), cpu_s(pid)
        sessions = record(daemon, [f"replay{number}" for number in range(AGENTS)])
    print(
        f"{AGENTS} agents, {each:,} samples each: all named after "
        f"{time.monotonic() - began_s:.0f} s, {cpu_s(pid) - before_s:.0f} s of CPU"
    )
    missing = AGENTS * each - sum(session.samples for session in sessions)
    verdict("samples lost", str(missing), not missing, "none")
    verdict(
        "the daemon's peak memory", f"{peak_mb(pid):.0f} MB", peak_mb(pid) < 500, "under 500 MB"
    )


class Footprint(NamedTuple):
    memory_mb: float
    descriptors: int
    threads: int

    @classmethod
    def of(cls, process: psutil.Process) -> "Footprint":
        return cls(process.memory_info().rss / 1e6, process.num_fds(), process.num_threads())

    def __str__(self) -> str:
        return f"{self.memory_mb:.1f} MB, {self.descriptors} descriptors, {self.threads} threads"


def many_sessions(daemon: DaemonStub, services: dict[str, psutil.Process], home: Path) -> None:
    def cpu_s_each(sessions: int) -> float:
        """Records and fetches that many, and returns the daemon's CPU time for one."""
        before_s = cpu_s(services["daemon"].pid)
        for _ in range(sessions):
            (session,) = record(daemon, ["bench"])
            assert (session.state, session.exit_status) == (pb.Session.FINISHED, 0)
            assert sum(1 for _ in daemon.FetchResult(pb.FetchResultRequest(session=session.id)))
        time.sleep(3)
        return (cpu_s(services["daemon"].pid) - before_s) / sessions

    cpu_s_each(WARM_UP_SESSIONS)
    before = {name: Footprint.of(process) for name, process in services.items()}
    before_bytes = disk_bytes(home)
    first_s = cpu_s_each(TIMED_SESSIONS)
    cpu_s_each(SESSIONS - 2 * TIMED_SESSIONS)
    last_s = cpu_s_each(TIMED_SESSIONS)
    for name, process in services.items():
        then, now = before[name], Footprint.of(process)
        verdict(
            f"the {name} over {SESSIONS:,} sessions",
            f"from {then} to {now}",
            now.memory_mb <= then.memory_mb + GROWTH_MB[name]
            and now.descriptors <= then.descriptors
            and now.threads <= then.threads + GROWTH_THREADS,
            f"no more descriptors, under {GROWTH_MB[name]} MB more",
        )
    verdict(
        f"the daemon's CPU time for each of the last {TIMED_SESSIONS} sessions",
        f"{last_s * 1000:.0f} ms, {last_s / first_s:.2f} times that of the first",
        last_s < 1.25 * first_s,
        "under 1.25 times",
    )
    print(
        f"they left {(disk_bytes(home) - before_bytes) / 1e6:,.0f} MB on the host, and "
        f"{len(list(home.glob('spool/*')))} spools"
    )


def disk_bytes(folder: Path) -> int:
    return int(run("du", "-sB1", folder).output.split()[0])


def at_rest(card: psutil.Process) -> None:
    before_s = cpu_s(card.pid)
    time.sleep(IDLE_S)
    share = (cpu_s(card.pid) - before_s) / IDLE_S
    verdict("the idle agent", f"{share:.3%} of a core", share <= 0.001, "at most 0.1%")


def main() -> None:
    parts = set(sys.argv[1:]) or PARTS
    if parts - PARTS:
        sys.exit(__doc__)
    with scratch() as folder, service(CARDPROF, "daemon") as host, agent() as card:
        daemon = DaemonStub(unix_channel(folder / "home/daemon.sock"))
        services = {"daemon": psutil.Process(host.pid), "agent": psutil.Process(card.pid)}
        if "sessions" in parts:  # First, or a leak could hide in memory that the load has freed.
            many_sessions(daemon, services, folder / "home")
        if "agents" in parts:
            many_agents(daemon, host.pid)
        if "rest" in parts:
            at_rest(services["agent"])


if __name__ == "__main__":
    main()
