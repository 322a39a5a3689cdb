"""The services close what they open on every path, and keep their state private."""

import os
import stat
from collections import Counter
from contextlib import suppress
from pathlib import Path

import grpc
import psutil
import pytest

from cardprof.common.link import unix_channel
from cardprof.proto import daemon_pb2 as pb
from cardprof.proto.agent_pb2 import Launch, Plan
from cardprof.proto.daemon_pb2_grpc import DaemonStub
from support import needs
from support.product import Cardprof, assert_three_to_one, wait_for
from support.services import Agent, Daemon, Link, detach, free_port, without_collector
from support.users import public_folder, unprivileged

GRPC_THREADS = 8  # Its pools grow to the most calls that there have been at once.


def held_files(service):
    """What the process has open or mapped, apart from libraries. Numbers in names are left out."""
    found, pid = Counter(), service.process.pid
    for path in Path(f"/proc/{pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            found[os.readlink(path).partition(":[")[0]] += 1
    for mapping in psutil.Process(pid).memory_maps(grouped=False):
        if mapping.path.startswith(("/", "anon_inode")) and "s" in mapping.perms:
            found[mapping.path] += 1
    return found


def start(daemon, *command, cards=("card",), **plan):
    launch = Launch(command=[os.fsencode(str(word)) for word in command])
    plan = Plan(launch=launch, **plan) if command else Plan(**plan)
    return daemon.StartSession(pb.StartSessionRequest(cards=cards, plan=plan))


def finish(daemon, session):
    updates = list(daemon.WatchSession(pb.WatchSessionRequest(session=session.id)))
    assert updates[-1].session.state == pb.Session.FINISHED, updates[-1]
    return updates[-1].session


def take_every_path(daemon, link, programs):
    for program in programs:
        session = finish(daemon, start(daemon, *program, call_graph=Plan.DWARF))
        assert session.samples and not session.exit_status
        request = pb.FetchResultRequest(session=session.id)
        assert len(list(daemon.FetchResult(request))) > 10
        next(dropped := daemon.FetchResult(request))
        dropped.cancel()
        daemon.ResolveSession(pb.SessionRequest(session=session.id))

    for failed in (
        start(daemon, "nonesuch"),
        start(daemon, "true", events=["nonesuch"]),
        start(daemon, pid=2**31 - 1),
        start(daemon, "true", cards=["dead"]),
    ):
        assert failed.state == pb.Session.FAILED

    for session in (start(daemon, "sleep", 600), start(daemon, pid=os.getpid())):
        next(dropped := daemon.WatchSession(pb.WatchSessionRequest(session=session.id)))
        dropped.cancel()
        link.cut()
        with pytest.raises(grpc.RpcError, match="still running"):
            list(daemon.FetchResult(pb.FetchResultRequest(session=session.id)))
        daemon.StopSession(pb.StopSessionRequest(session=session.id))
        finish(daemon, session)
    daemon.ListCards(pb.ListCardsRequest())
    daemon.CheckCard(pb.CheckCardRequest(card="card"))


def test_no_descriptor_waits_for_the_garbage_collector(cardprof, spawn, compile_c):
    needs.opencl()
    programs = [
        (compile_c("three_to_one.c"), 40),
        (compile_c("opencl_launches.c", "-lOpenCL", "-pthread"), "each", 3),
    ]
    cardprof.run("card", "add", "dead", f"127.0.0.1:{free_port()}", "--credentials", "keys")
    with Link(free_port()) as link:
        program = without_collector("cardprof.agent.main")
        agent = Agent(cardprof, spawn, port=link.target_port, through=link.port, program=program)
        host = Daemon(cardprof, spawn, without_collector("cardprof.cli.main"))
        with unix_channel(cardprof.home / "daemon.sock") as channel:
            daemon = DaemonStub(channel)
            daemon.ListCards(pb.ListCardsRequest())
            services = {"agent": agent, "daemon": host}
            files = {name: held_files(service) for name, service in services.items()}
            threads = {name: count_threads(service) for name, service in services.items()}
            take_every_path(daemon, link, programs)
            host.reload()
            for name, service in services.items():
                with suppress(AssertionError):
                    wait_for(lambda s=service, before=files[name]: held_files(s) <= before, 10)
                assert held_files(service) - files[name] == {}, name
                assert count_threads(service) <= threads[name] + GRPC_THREADS, name


def count_threads(service):
    return psutil.Process(service.process.pid).num_threads()


def test_spools_and_the_daemons_state_are_private_under_an_open_umask(cardprof, spawn):
    mask = os.umask(0)
    try:
        agent, daemon = Agent(cardprof, spawn), Daemon(cardprof, spawn)
    finally:
        os.umask(mask)
    detach(cardprof, "--card", "card", "--", "sleep", 600)
    wait_for(agent.spooled_bytes)
    for folder in (agent.spool, daemon.results, cardprof.home / "claims"):
        for path in (folder, *folder.iterdir()):
            assert stat.S_IMODE(path.stat().st_mode) == 0o700, path


def test_another_user_gets_a_copy_of_their_own_from_a_private_daemon(spawn, compile_c):
    """As with the packaged daemon, the user can reach the socket and nothing else of it."""
    needs.root()
    with public_folder() as folder:
        user, host = unprivileged(folder), Cardprof(folder)
        Agent(host, spawn)
        Daemon(host, spawn, socket_group="nogroup")
        (user_home := folder / "user").mkdir()
        os.chown(user_home, 65534, 65534)
        (user_home / "daemon.sock").symlink_to(host.home / "daemon.sock")
        user.env["CARDPROF_HOME"] = str(user_home)
        result = user.record("-q", "--card", "card", "--", compile_c("three_to_one.c"))
        result.resolve("--reset-search-dirs")  # From the binaries that came with it.
        assert_three_to_one(result.by())
        found = result.path.stat()
        assert (found.st_uid, stat.S_IMODE(found.st_mode)) == (65534, 0o700)


def test_a_stored_result_that_cannot_be_opened_is_listed_with_the_reason(cardprof, spawn):
    folder = Daemon(cardprof, spawn).results / "20260101-000000-abcdef"
    folder.mkdir(parents=True)
    (folder / "result.json").write_text('{"format": 1, "sess')
    (row,) = cardprof.json("session", "list")["rows"]
    assert (row["session"], row["state"], row["created"]) == (folder.name, "failed", None)
    assert "result.json is damaged" in row["activity"]
