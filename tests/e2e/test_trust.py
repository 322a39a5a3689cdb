"""Who is refused, and what a profiled program cannot reach."""

import dataclasses
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import timedelta

import grpc
import pytest
import zstandard
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

from cardprof.common import chunks, link, serving
from cardprof.common.errors import DamagedFile
from cardprof.common.link import Credentials
from cardprof.daemon.trust.authority import CLIENT, SERVER, Authority, write_credentials
from cardprof.daemon.trust.registry import Registry
from cardprof.proto import agent_pb2, agent_pb2_grpc, daemon_pb2, daemon_pb2_grpc
from cardprof.proto.raw_pb2 import Chunk
from support import needs, python
from support.binaries import copied
from support.product import AS_NOBODY
from support.services import Agent, Daemon, detach, free_port, listed
from support.users import public_folder, unprivileged

pytestmark = pytest.mark.slow


def describe(credentials, address, name, stub=agent_pb2_grpc.AgentStub):
    """The status with which the peer answers."""
    try:
        with credentials.channel(address, name) as channel:
            stub(channel).Describe(agent_pb2.DescribeRequest(), timeout=20)
    except grpc.RpcError as error:
        return error.code()
    return grpc.StatusCode.OK


def strangers(cardprof, name):
    """Credentials for `name` that each fall short in one way."""
    ours = Authority(cardprof.home)
    sound = ours.issue(name, [CLIENT])
    foreign = Authority(cardprof.folder / "other host").issue(name, [CLIENT])
    cardprof.run("card", "add", "neighbour", "127.0.0.1:1", "--credentials", "neighbour")
    return {
        "no certificate": dataclasses.replace(sound, certificate=None, key=None),
        "expired": ours.issue(name, [CLIENT], -timedelta(days=1)),
        "another authority's": dataclasses.replace(foreign, authority=sound.authority),
        "another card's": Credentials.read(cardprof.folder / "neighbour"),
    }


def test_an_agent_admits_only_its_daemon(cardprof, spawn):
    agent = Agent(cardprof, spawn)
    place = f"127.0.0.1:{agent.port}", Registry(cardprof.home, "card").get("card").certificate_name
    assert describe(Authority(cardprof.home).daemon_credentials(), *place) == grpc.StatusCode.OK
    for kind, credentials in strangers(cardprof, link.DAEMON_NAME).items():
        assert describe(credentials, *place) == grpc.StatusCode.UNAVAILABLE, kind
    cardprof.run("user", "add", "desk", "--credentials", "desk")
    assert (
        describe(Credentials.read(cardprof.folder / "desk"), *place)
        == grpc.StatusCode.PERMISSION_DENIED
    )


def test_a_daemon_admits_only_its_present_users(cardprof, spawn):
    place = (address := f"127.0.0.1:{free_port()}", link.DAEMON_NAME, daemon_pb2_grpc.DaemonStub)
    Daemon(cardprof, spawn, listen=address)
    cardprof.run("user", "add", "desk", "--credentials", "desk")
    remote = ("--daemon", address, "--credentials", "desk")
    assert listed(cardprof, *remote) == {}
    name = Registry(cardprof.home, "user").get("desk").certificate_name
    for kind, credentials in strangers(cardprof, name).items():
        assert describe(credentials, *place) == grpc.StatusCode.UNAVAILABLE, kind
    cardprof.run("user", "remove", "desk")
    cardprof.run("user", "add", "desk", "--credentials", "successor")
    assert "not a user" in cardprof.fails("session", "list", *remote)


def test_the_daemon_has_health_and_reflection(cardprof, spawn):
    Daemon(cardprof, spawn)
    with link.unix_channel(cardprof.home / "daemon.sock") as channel:
        request = health_pb2.HealthCheckRequest(service="cardprof.v1.Daemon")
        assert (
            health_pb2_grpc.HealthStub(channel).Check(request).status
            == health_pb2.HealthCheckResponse.SERVING
        )
        assert "cardprof.v1.Daemon" in ProtoReflectionDescriptorDatabase(channel).get_services()
        oversized = daemon_pb2.SessionRequest(session="x" * (link.MAX_REQUEST_BYTES + 1))
        with pytest.raises(grpc.RpcError, match="larger than max"):
            daemon_pb2_grpc.DaemonStub(channel).ResolveSession(oversized)
    assert "another daemon" in cardprof.fails("daemon")


@pytest.mark.parametrize(("settings", "status"), [({}, 1), ({"socket_group": "nogroup"}, 0)])
def test_local_users_are_admitted_by_the_sockets_group(spawn, settings, status):
    needs.root()
    with public_folder() as folder:
        guest = unprivileged(folder)
        guest.prefix = ()
        Daemon(guest, spawn, **settings)
        guest.prefix = AS_NOBODY
        assert ("socket_group" in guest.run("session", "list", status=status).stderr) == bool(
            status
        )


def test_a_removed_card_is_no_longer_trusted(cardprof, spawn):
    agent = Agent(cardprof, spawn)
    Daemon(cardprof, spawn)
    session = detach(cardprof, "-o", "out", "--card", "card", "--", "sleep", 600)
    cardprof.run("card", "remove", "card")
    assert "was removed" in cardprof.run("session", "wait", session, status=125).stderr
    cardprof.run("card", "add", "card", f"127.0.0.1:{agent.port}", "--credentials", "new")
    assert "someone else's" in cardprof.fails("record", "--card", "card", "--", "true", status=125)


def test_an_expired_card_is_renewed_without_a_restart(cardprof, spawn):
    agent = Agent(cardprof, spawn)
    name = Registry(cardprof.home, "card").get("card").certificate_name
    write_credentials(
        Authority(cardprof.home).issue(name, [SERVER], -timedelta(days=1)), agent.credentials
    )
    assert "card renew" in cardprof.fails("record", "--card", "card", "--", "true", status=125)
    cardprof.run("card", "renew", "card", "--credentials", agent.credentials)
    assert cardprof.json("card", "list")["rows"][0]["health"] == "ok"


@contextmanager
def card_of_another_release(cardprof, oldest, newest):
    class OtherRelease(agent_pb2_grpc.AgentServicer):
        def Check(self, request, context):
            return agent_pb2.Checks()

        def ListMissing(self, request, context):
            context.abort(grpc.StatusCode.UNIMPLEMENTED, "Method not found!")

        def Describe(self, request, context):
            return agent_pb2.Description(version="other", oldest_protocol=oldest, protocol=newest)

    cardprof.run(
        "card", "add", "card", address := f"127.0.0.1:{free_port()}", "--credentials", "keys"
    )
    server = grpc.server(ThreadPoolExecutor(2))
    agent_pb2_grpc.add_AgentServicer_to_server(OtherRelease(), server)
    serving.listen(server, address, lambda: Credentials.read(cardprof.folder / "keys"))
    server.start()
    try:
        yield
    finally:
        server.stop(None)


@pytest.mark.parametrize(
    ("oldest", "newest", "advice"), [(0, 0, "upgrade the agent"), (99, 99, "upgrade the host")]
)
def test_releases_that_cannot_talk_say_which_end_to_upgrade(cardprof, oldest, newest, advice):
    with card_of_another_release(cardprof, oldest, newest):
        assert advice in cardprof.fails("record", "--card", "card", "--", "true", status=125)


def test_an_older_agent_is_asked_for_nothing_that_it_would_ignore(cardprof):
    (cardprof.folder / "data").touch()
    remedy = "upgrade it with `cardprof card install card "
    with card_of_another_release(cardprof, 1, 1):
        checks = cardprof.run("doctor", "--card", "card").stdout
        assert re.search(r"^versions +warning", checks, re.M) and remedy in checks
        for flag in (
            "--delay=1",
            "--grace=0",
            "--jit-lines",
            "--interpreter-frames",
            "--send=data",
        ):
            said = cardprof.fails("record", "--card", "card", flag, "--", "true", status=125)
            assert "(other) is too old" in said and remedy in said


def test_a_launched_program_has_none_of_the_agents_rights(cardprof, spawn, compile_c):
    needs.root()
    agent = Agent(cardprof, spawn, run_as="nobody", prefix=("env", "NOTIFY_SOCKET=/nowhere"))
    script = (
        f"id -u; grep -E '^Cap(Prm|Amb)' /proc/self/status; echo ${{NOTIFY_SOCKET-unset}}; ls "
        f"/proc/self/fd; cat {agent.credentials}/key.pem"
    )
    done = cardprof.record("--card", "card", "--", "sh", "-c", script, status=1).process
    none = "0" * 16
    assert done.stdout.split() == ["65534", "CapPrm:", none, "CapAmb:", none, "unset", *"0123"]
    assert "allow_attach" in cardprof.fails(
        "record", "--card", "card", "--pid", agent.process.pid, status=125
    )


@pytest.mark.slow
def test_python_frames_reach_an_agent_that_is_neither_root_nor_the_programs_user(cardprof, spawn):
    needs.root()
    rights = "+perfmon,+sys_admin,+sys_ptrace,+dac_override,+dac_read_search,+setuid,+setgid,+kill"
    as_service = ("setpriv", "--reuid=1", f"--inh-caps={rights}", f"--ambient-caps={rights}")
    Agent(cardprof, spawn, run_as="nobody", prefix=as_service)
    busy = "import time\ndef busy():\n while time.process_time() < 0.4: sum(range(1000))\nbusy()"
    result = cardprof.record("--card", "card", "--", python.interpreter(), "-c", busy)
    assert python.under(python.stacks(result), "<module>", "busy") > 300


@pytest.mark.parametrize("how", ["ln -s", "ln"])
def test_a_perf_map_that_leads_to_a_closed_file_gives_nothing(cardprof, spawn, compile_c, how):
    needs.root()
    Agent(cardprof, spawn, run_as="nobody")
    with public_folder() as folder:
        (secret := folder / "secret").write_text("0 ffffffffffff secret_words\n")
        secret.chmod(0o600)
        jit = copied(compile_c("jit.c"), folder / "jit")
        process = cardprof.start(
            "record",
            "-o",
            "out",
            "--card",
            "card",
            "--",
            "sh",
            "-c",
            f"echo $$; until [ -e {folder}/go ]; do sleep 0.1; done; exec {jit} silent",
        )
        path = type(folder)(f"/tmp/perf-{process.stdout.readline().strip()}.map")
        secret.touch()
        (path.symlink_to if how == "ln -s" else path.hardlink_to)(secret)
        (folder / "go").touch()
        err = process.communicate()[1]
        path.unlink()
    assert "could not read it: Permission denied" in err
    with (cardprof.folder / "out/raw/0.chunks").open("rb") as raw:
        assert not any(
            b"secret_words" in chunks.unpack(chunk) for chunk, _ in chunks.read_frames(raw)
        )


def test_sessions_beyond_the_limits_are_refused(cardprof, spawn):
    Agent(cardprof, spawn, max_sessions=1)
    Agent(cardprof, spawn, "second")
    Daemon(cardprof, spawn, max_sessions=2)
    detach(cardprof, "--card", "card", "--", "sleep", 600)
    assert "card is at its limit of 1" in cardprof.fails(
        "record", "--card", "card", "--", "true", status=125
    )
    detach(cardprof, "--card", "second", "--", "sleep", 600)
    assert "daemon is at its limit of 2" in cardprof.fails(
        "record", "--card", "second", "--", "true", status=125
    )
    assert len(listed(cardprof)) == 2


@pytest.mark.parametrize("claimed", [100, chunks.MAX_PAYLOAD_BYTES + 1])
def test_a_chunk_cannot_expand_past_its_limit(claimed):
    payload = zstandard.compress(bytes(chunks.MAX_PAYLOAD_BYTES + 1))
    with pytest.raises(DamagedFile, match="size"):
        chunks.unpack(Chunk(size=claimed, zstd_payload=payload))
