"""A prepared server is traced by any number of sessions, and is left alone between them."""

import os
import re
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from support import gpu, invariants, needs, servers
from support.product import AS_NOBODY, wait_for
from support.servers import Server, launches, opencl_server, session
from support.services import Agent, Daemon

WORKERS = """
import multiprocessing, os, sys, time
def think(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        sum(range(2000))
def in_old_worker(seconds): think(seconds)
def in_new_worker(seconds): think(seconds)
fork = multiprocessing.get_context("fork")
pool = fork.Pool(1)
print(flush=True)
for line in sys.stdin:
    pool.apply(in_old_worker, (0.4,))
    (worker := fork.Process(target=in_new_worker, args=(0.4,))).start()
    worker.join()
    print(flush=True)
"""


def logs_bytes(pid):
    """The memory that the shims' logs take, whether or not the process has it mapped."""
    links = Path(f"/proc/{pid}/fd").iterdir()
    return sum(512 * link.stat().st_blocks for link in links if "cardprof-" in os.readlink(link))


@pytest.fixture
def cuda_server(cardprof, spawn, tmp_path):
    library = tmp_path / "libcupti.so.13"
    gpu.build_stand_in(library, "-DLIBRARY", "-shared", "-fPIC")
    gpu.build_stand_in(tmp_path / "server", library)
    variables = servers.printed_variables(cardprof) | {"CARDPROF_CUPTI": str(library)}
    return Server(spawn, [tmp_path / "server", "serve"], variables, greets=False)


@pytest.mark.parametrize("runtime", ["pocl", pytest.param("intel", marks=pytest.mark.runtimes)])
def test_each_session_gets_exactly_its_launches_with_their_source_and_lines(
    cardprof, spawn, runtime
):
    server = opencl_server(cardprof, spawn, runtime)
    assert server.greeting == str(server.pid) and server.ask("has_profiling()") == "False"
    for count in (70, 40):
        server.ask("launch(9)")
        with session(cardprof, "--pid", server.pid) as result:
            server.ask(f"launch({count}), think(0.3)")
        assert launches(result) == {"churn": count}
        assert result.rows("info")[0]["trace_losses"] == {}
        assert result.by("function", "--event", "device-time", measure="total_share")["launch"] == 1
        assert result.samples_under()["think"] > 250
        (build,) = result.rows("kernels", "--builds")
        assert build["start_ns"] < 0 and "-DROUNDS=20000" in build["options"]
        assert "The hot line" in Path(build["source"]).read_text()
        assert result.by("function")["churn"] > 0
        assert not re.search("build took|not prepared", result.notes("kernels"))
    invariants.check(result.path)


def test_a_server_that_was_not_prepared_is_sampled_and_the_fix_is_named(cardprof, spawn):
    server = opencl_server(cardprof, spawn, prepared=False)
    with session(cardprof, "--pid", server.pid) as result:
        server.ask("launch(50)")
    assert result.by("function")["churn"] > 0.3
    assert launches(result) == {} and "cardprof run -- COMMAND" in result.notes("kernels")


def test_a_program_that_a_server_starts_is_traced_from_its_first_launch(cardprof, spawn):
    server = opencl_server(cardprof, spawn)
    with session(cardprof, "--pid", server.pid) as result:
        assert server.ask("in_child('launch(5)')") == "0"
    assert launches(result) == {"churn": 6} and "may be missing" not in result.notes()


def test_workers_have_python_frames_whether_they_are_older_than_the_session_or_not(cardprof, spawn):
    command = cardprof.command("run", "--", sys.executable, "-c", WORKERS)
    server = Server(spawn, command, cardprof.env)
    with session(cardprof, "--pid", server.pid) as result:
        server.ask("")
    samples = result.samples_under()
    assert 330 < samples["in_old_worker"] < 440 and 330 < samples["in_new_worker"] < 440


def test_one_session_at_a_time_traces_a_server_and_the_other_says_so(cardprof, spawn):
    server = opencl_server(cardprof, spawn)
    with session(cardprof, "--pid", server.pid) as first:
        with session(cardprof, "--pid", server.pid) as second:
            server.ask("launch(30)")
        server.ask("launch(5)")
    assert launches(first) == {"churn": 35}
    assert "another session is tracing it" in second.notes("kernels")
    assert second.by("function")["churn"] > 0.3


def test_cupti_traces_only_during_a_session(cardprof, cuda_server):
    for rounds in (3, 2):
        wait_for(lambda: cuda_server.ask("w") == "free")
        with session(cardprof, "--pid", cuda_server.pid) as result:
            assert cuda_server.ask("w" * rounds) == "used"
        assert launches(result) == {"step": 4 * rounds}
        assert result.rows("info")[0]["trace_losses"] == {}


def test_a_server_stops_tracing_when_its_agent_is_killed(cardprof, spawn, cuda_server):
    server = opencl_server(cardprof, spawn)
    for each, work in ((cuda_server, "w"), (server, "launch(3)")):
        each.ask(work)
        with session(cardprof, "--pid", each.pid, status=None) as result:
            each.ask(work)
            family = psutil.Process(result.running.pid).children()
            next(p for p in family if "cardprof.agent.embedded" in p.cmdline()).kill()
    wait_for(lambda: cuda_server.ask("w") == "free")
    server.ask("[queue.flush() for _ in range(200_000)] and 0")  # Its calls would take 6 MB.
    assert logs_bytes(server.pid) < 3 << 20
    with session(cardprof, "--pid", server.pid) as result:
        server.ask("launch(4)")
    assert launches(result) == {"churn": 4} and result.rows("info")[0]["trace_losses"] == {}


def test_a_session_gives_the_memory_of_the_logs_back(cardprof, spawn):
    server = opencl_server(cardprof, spawn)
    with session(cardprof, "--pid", server.pid):
        server.ask("[queue.flush() for _ in range(200_000)] and think(0.5)")
        assert logs_bytes(server.pid) > 1 << 20
    assert logs_bytes(server.pid) < 200 << 10


def test_another_user_cannot_start_the_tracing(cardprof, cuda_server):
    needs.root()
    cuda_server.ask("w")
    links = Path(f"/proc/{cuda_server.pid}/fd").iterdir()
    (log,) = [link for link in links if "cardprof-trace" in os.readlink(link)]
    opening = subprocess.run([*AS_NOBODY, "sh", "-c", f": <>{log}"], capture_output=True, text=True)
    assert "Permission denied" in opening.stderr
    sockets = [s.laddr for s in psutil.Process(cuda_server.pid).net_connections("all")]
    assert sockets == [] and cuda_server.ask("w") == "free"


def test_run_becomes_the_command_with_all_that_its_caller_arranged(cardprof):
    show = "grep -E 'SigIgn|SigBlk' /proc/$$/status; echo $PYTHONPATH; exit 7"
    caller = ("env", "--ignore-signal=PIPE,CHLD", "--block-signal=USR1", "PYTHONPATH=/mine")
    alone, prepared = (
        subprocess.run([*caller, *words, "sh", "-c", show], capture_output=True, text=True)
        for words in ((), (cardprof.bin / "cardprof", "run", "--"))
    )
    assert (prepared.returncode, prepared.stderr) == (7, "")
    assert re.sub(r"/.*/_native/python:", "", prepared.stdout) == alone.stdout
    assert "is not on PATH" in cardprof.fails("run", "--", "missing-server", status=127)


@pytest.mark.slow
@pytest.mark.parametrize("way", ["this machine", "embedded daemon", "running daemon"])
def test_the_hosts_program_is_a_card_on_the_same_timeline(cardprof, spawn, way):
    server, cards = opencl_server(cardprof, spawn), ()
    if way != "this machine":
        cards = ("--card", Agent(cardprof, spawn).name)
    if way == "running daemon":
        Daemon(cardprof, spawn)
    client = (
        "import cardprof, sys, time\n"
        "time.sleep(0.3)\n"
        "with cardprof.capture('request'):\n"
        "    print('launch(20)', file=open(int(sys.argv[1]), 'w'), flush=True)\n"
        "    open(int(sys.argv[2])).readline()\n"
        "sys.exit(3)\n"
    )
    ends = [server.process.stdin.fileno(), server.process.stdout.fileno()]
    flags = ("--pid", server.pid, "--with-host", "--while", "--", sys.executable, "-c", client)
    result = cardprof.record(*cards, *flags, *ends, pass_fds=ends, status=3)
    assert [row["card"] for row in result.rows("info")] == [cards[1] if cards else "local", "host"]
    (request,) = result.rows("timeline", "--track", "tasks", "--card", "host")
    kernels = result.rows("kernels", "--instances")
    assert len(kernels) == 20
    assert 0 < min(row["start_ns"] for row in kernels) - request["start_ns"] + 10**6 < 10**8
    assert 0 < request["end_ns"] - max(row["end_ns"] for row in kernels) + 10**6 < 10**8
    assert [path.name for path in cardprof.folder.glob("result*")] == [result.path.name]


def test_with_host_needs_a_command_of_the_host(cardprof):
    assert "add --while" in cardprof.fails("record", "--pid", 1, "--with-host", status=125)
