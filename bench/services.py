"""The services under load, over many sessions, and at rest."""

import sys
import time
from pathlib import Path

import psutil
from measuring import (
    CARDPROF,
    HERE,
    agent,
    cpu_s,
    deep_stacks,
    peak_mb,
    rows,
    run,
    scratch,
    service,
    verdict,
)

from cardprof.common.link import unix_channel
from cardprof.proto import daemon_pb2 as pb
from cardprof.proto.agent_pb2 import Launch, Plan
from cardprof.proto.daemon_pb2_grpc import DaemonStub

AGENTS, RATE, SECONDS = 64, 2000, 60
SESSIONS, WARM_UP_SESSIONS, IDLE_S = 200, 20, 60


def record(daemon: DaemonStub, cards: list[str]) -> list[pb.Session]:
    """One session on each card, all at once."""
    plan = Plan(launch=Launch(command=[b"sh", b"-c", b"ls -R /usr/include | wc"]))
    started = [
        daemon.StartSession(pb.StartSessionRequest(cards=[card], plan=plan)) for card in cards
    ]
    requests = (pb.WatchSessionRequest(session=s.id, without_output=True) for s in started)
    return [list(daemon.WatchSession(request))[-1].session for request in requests]


def many_agents(daemon: DaemonStub, pid: int) -> None:
    sampling = ("-e", "cpu-clock", "-F", 10 * RATE)
    run(CARDPROF, "record", "-o", "replayed", *sampling, "--", deep_stacks(), SECONDS / 10 * 1.02)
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


def many_sessions(daemon: DaemonStub, card: psutil.Process) -> None:
    def after(sessions: int) -> tuple[float, int]:
        for _ in range(sessions):
            (session,) = record(daemon, ["bench"])
            assert (session.state, session.exit_status) == (pb.Session.FINISHED, 0)
        time.sleep(3)
        return card.memory_info().rss / 1e6, card.num_fds()

    (memory, files), (later_memory, later_files) = after(WARM_UP_SESSIONS), after(SESSIONS)
    figure = (
        f"from {memory:.1f} MB and {files} descriptors to {later_memory:.1f} MB and {later_files}"
    )
    is_flat = later_memory <= memory + 1 and later_files <= files
    verdict(
        f"the agent over {SESSIONS} sessions",
        figure,
        is_flat,
        "no more descriptors, under 1 MB more",
    )


def at_rest(card: psutil.Process) -> None:
    before_s = cpu_s(card.pid)
    time.sleep(IDLE_S)
    share = (cpu_s(card.pid) - before_s) / IDLE_S
    verdict("the idle agent", f"{share:.3%} of a core", share <= 0.001, "at most 0.1%")


def main() -> None:
    with scratch() as folder, service(CARDPROF, "daemon") as host, agent() as card:
        daemon = DaemonStub(unix_channel(Path(folder, "home/daemon.sock")))
        many_agents(daemon, host.pid)
        many_sessions(daemon, psutil.Process(card.pid))
        at_rest(psutil.Process(card.pid))


if __name__ == "__main__":
    main()
