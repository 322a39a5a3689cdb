"""--container and --cgroup record all that runs there, in real containers and cgroups."""

import os
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path
from subprocess import PIPE

import psutil
import pytest

from cardprof.agent.processes.containers import container_in
from cardprof.common.native import native_path
from support import bundles, gpu, needs, podman, servers
from support.servers import Server, launches, session
from support.services import Daemon, Service, free_port

ID = "0123456789abcdef" * 4
PYTHON_SERVER = """
import sys, time
def think():
    end = time.thread_time() + 0.4
    while time.thread_time() < end:
        sum(range(2000))
print(flush=True)
for line in sys.stdin:
    print(think(), flush=True)
"""


@pytest.fixture(scope="module")
def engine():
    with (
        tempfile.TemporaryDirectory(prefix="pm", dir="/var/tmp") as folder,  # Its sockets' paths.
        podman.with_image(Path(folder)) as started,
    ):
        yield started


@pytest.fixture
def cardprof(cardprof, request):
    if "engine" in request.fixturenames:
        cardprof.env |= request.getfixturevalue("engine").variables
    return cardprof


def contained(engine, spawn, name, *words, greets=True):
    command = ["podman", "run", "--rm", "--interactive", "--name", name, *words]
    return Server(spawn, command, engine.env, greets)


def preparation(cardprof):
    """The options of `podman run` that the guide gives."""
    (file := cardprof.folder / "server.env").write_text(
        "".join(f"{name}={value}\n" for name, value in servers.printed_variables(cardprof).items())
    )
    shims = os.path.dirname(native_path("python"))
    return "--env-file", file, "--volume", f"{shims}:{shims}:ro"


@pytest.mark.parametrize(
    ("line", "cgroup_path"),
    [
        (f"0::/system.slice/docker-{ID}.scope", f"/system.slice/docker-{ID}.scope"),
        (f"0::/machine.slice/libpod-{ID}.scope/container", f"/machine.slice/libpod-{ID}.scope"),
        (f"4:memory:/docker/{ID}", f"/docker/{ID}"),
        (
            f"0::/kubepods/pod1/cri-containerd-{ID}.scope",
            f"/kubepods/pod1/cri-containerd-{ID}.scope",
        ),
        (f"0::/machine.slice/libpod-conmon-{ID}.scope", None),
        ("0::/user.slice/session-1.scope", None),
    ],
)
def test_a_container_is_known_by_its_cgroup(line, cgroup_path):
    found = container_in(f"9:pids:/\n{line}\n".encode())
    assert found == (cgroup_path and (ID, cgroup_path.encode()))


@pytest.mark.parametrize("events", ["cpu-clock", "cpu-clock,page-faults"])
def test_a_cgroup_has_its_members_those_that_join_it_and_nothing_else(
    cardprof, compile_c, spawn, cgroup, events
):
    path, inner = cgroup
    programs = {name: compile_c("three_to_one.c", name=name) for name in ("old", "new", "outside")}
    join = ("sh", "-c", f'echo $$ >{inner}/cgroup.procs; echo; read line; exec "$@"', "sh")
    old = Server(spawn, [*join, programs["old"], 400])
    with session(cardprof, "--cgroup", path, "-e", events) as result:
        old.ask("")
        Server(spawn, [*join, programs["new"], 400]).ask("")
        subprocess.run([programs["outside"], "200"], check=True)
    samples = result.by("process", measure="samples")
    assert samples.keys() <= {"old", "new", "sh"}
    assert samples["old"] == pytest.approx(400, abs=40) and 300 < samples["new"] < 440
    assert "could not be read" not in result.notes()


def test_a_process_that_joins_is_found_at_once_even_at_a_low_rate(cardprof, spawn, cgroup):
    path, inner = cgroup
    with session(cardprof, "--cgroup", path, "-F", 19) as result:  # It then looks once a second.
        for number in range(5):
            script = f"echo $$ >{inner}/cgroup.procs; sleep 0.15; printf j{number} >/proc/$$/comm"
            subprocess.run(["sh", "-c", script], check=True)
    threads = {row["thread"] for row in result.rows("timeline", "--view", "threads")}
    assert len(threads & {f"j{number}" for number in range(5)}) >= 4, threads


def test_processes_that_came_and_went_keep_their_counts_but_no_descriptors(
    cardprof, compile_c, spawn, cgroup
):
    path, inner = cgroup
    program, held = compile_c("three_to_one.c"), []
    join = ("sh", "-c", f'echo $$ >{inner}/cgroup.procs; sleep 0.3; exec "$@"', "sh")
    orphan = f"exec 3<&0; (read line <&3; exec {program} 200) &"
    with session(cardprof, "--cgroup", path, "--count", "task-clock") as result:
        ours = psutil.Process(result.running.pid).children(recursive=True)
        parent = spawn([*join, "sh", "-c", orphan], stdin=PIPE, stdout=PIPE)
        parent.wait()  # Its child still needs its events.
        for _ in range(4):
            subprocess.run([*join, program, "200"], check=True)
            held.append(sum(map(perf_descriptors, ours)))
        parent.stdin.close()
        parent.stdout.read()
    assert 0 < held[-1] <= held[0], held
    assert 850 < result.by("process", measure="samples")["three_to_one"] < 1100
    (counted,) = (row for row in result.rows("info") if row["mode"] == "counted")
    assert counted["count"] > 0.85e9


def perf_descriptors(process):
    with suppress(OSError):
        links = Path(f"/proc/{process.pid}/fd").iterdir()
        return sum("perf_event" in os.readlink(link) for link in links)
    return 0


def test_all_in_a_pid_namespace_is_its_processes_and_none_from_outside(cardprof, compile_c, spawn):
    needs.root()
    programs = {name: compile_c("three_to_one.c", name=name) for name in ("old", "new", "outside")}
    spawn([programs["outside"], "60000"])
    script = f'{programs["old"]} 60000 & exec "$@"'
    cardprof.prefix = ("unshare", "--pid", "--kill-child", "--mount-proc", "sh", "-c", script, "sh")
    result = cardprof.record("--all", "--while", "--", programs["new"], 400)
    cardprof.prefix = ()
    assert all(row["pid"] for row in result.rows("report", "--group-by", "process"))
    samples = result.by("process", measure="samples")
    assert "outside" not in samples and samples["old"] > 50
    assert samples["new"] == pytest.approx(400, abs=60)
    assert "covers only the processes in there" in result.notes()


def test_a_cgroup_that_is_not_there_is_named(cardprof):
    assert "there is no cgroup /nowhere" in cardprof.fails(
        "record", "--cgroup", "/nowhere", status=125
    )
    assert "not both" in cardprof.fails("record", "--cgroup", "/", "--pid", 1, status=125)


@pytest.mark.slow
def test_a_prepared_container_has_python_frames_and_its_name_as_a_key(cardprof, spawn, engine):
    python = (podman.IMAGE, "python3", "-c", PYTHON_SERVER)
    server = contained(engine, spawn, "shop", *preparation(cardprof), *python)
    neighbour = contained(engine, spawn, "neighbour", *python)
    with session(cardprof, "--container", "shop") as result:
        server.ask(""), neighbour.ask("")
        engine("exec", "shop", "sh", "-c", "sleep 0.2; seq 20000000 | tail -1")
    assert result.samples_under()["think"] == pytest.approx(400, abs=50)
    assert {"seq", "tail"} <= result.by("process", "--container", "shop").keys()
    assert result.by("container")["shop"] > 0.97 and "neighbour" not in result.by("container")
    assert sum(r["share"] for r in result.rows("why") if "stripped" not in r["reason"]) < 0.03

    short_id = engine("inspect", "--format", "{{.Id}}", "neighbour")[:12]
    with session(cardprof, "--container", short_id) as result:
        neighbour.ask("")
    assert list(result.by("container")) == ["neighbour"] and "was not prepared" in result.notes()
    error = cardprof.fails("record", "--container", "shops", status=125)
    assert "no container called shops" in error and "neighbour, shop" in error


@pytest.mark.slow
def test_a_containerised_server_is_traced(cardprof, spawn, engine, tmp_path):
    library = tmp_path / "libcupti.so.13"
    gpu.build_stand_in(library, "-DLIBRARY", "-shared", "-fPIC")
    gpu.build_stand_in(tmp_path / "server", library)
    options = ("--volume", f"{tmp_path}:{tmp_path}:ro", "--env", f"CARDPROF_CUPTI={library}")
    command = (podman.IMAGE, tmp_path / "server", "serve")
    server = contained(
        engine, spawn, "gpu", *preparation(cardprof), *options, *command, greets=False
    )
    server.ask("w")
    with session(cardprof, "--container", "gpu") as result:
        server.ask("www")
    assert launches(result, "--container", "gpu") == {"step": 12}
    assert result.by("function", "--event", "device-time", measure="total_share")["main"] == 1


@pytest.mark.installed
def test_the_agents_image_records_another_container(cardprof, spawn, engine, tmp_path):
    (context := tmp_path / "context").mkdir()
    (builder := tmp_path / "builder").mkdir()
    bundles.written("amd64", builder).rename(context / "agent.tar.gz")
    recipe = needs.ROOT / "deploy/agent/Containerfile"
    base = ("--build-arg", f"BASE={podman.IMAGE}", "--pull=never", "--network=none")
    engine("build", "--quiet", "--tag", "localhost/agent", *base, "--file", recipe, context)
    address = f"127.0.0.1:{free_port()}"
    cardprof.run("card", "add", "node", address, "--credentials", tmp_path / "keys")
    command = [
        "podman", "run", "--rm", "--name", "agent", "--privileged", "--pid=host", "--cgroupns=host",
        "--network=host", "--env", "CARDPROF_WHOLE_CPUS=0",
        "--volume", "/sys/fs/cgroup:/sys/fs/cgroup:ro",
        "--volume", f"{tmp_path}/keys:/etc/cardprof/credentials:ro",
        "localhost/agent", "--listen", address,
    ]  # fmt: skip
    Service(spawn, command, tmp_path / "agent.log", "listening on", env=engine.env)
    Daemon(cardprof, spawn)
    python = (podman.IMAGE, "python3", "-c", PYTHON_SERVER)
    server = contained(engine, spawn, "served", *preparation(cardprof), *python)
    short_id = engine("inspect", "--format", "{{.Id}}", "served")[:12]
    with session(cardprof, "--card", "node", "--container", short_id) as result:
        server.ask("")
    engine("stop", "agent")
    assert result.samples_under()["think"] == pytest.approx(400, abs=50)
    assert list(result.by("container")) == [short_id]
