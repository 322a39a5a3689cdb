"""Recording on this machine, through the embedded daemon and agent."""

import os
import pty
import re
import select
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from support import needs
from support.binaries import copied
from support.product import Recording, assert_three_to_one, wait_for


def test_a_known_split_is_measured(cardprof, compile_c):
    result = cardprof.record("--", compile_c("three_to_one.c"))
    assert_three_to_one(result.by(), least=0.9)
    assert "heavy" in result.process.stderr
    assert result.process.stdout == ""
    (row,) = result.rows("info")
    assert (row["card"], row["lost"]) == ("local", 0)
    assert row["event"] == "cycles" or "cpu-clock was sampled" in result.notes()
    assert row["samples"] == sum(result.by(measure="samples").values())


def test_constructors_threads_forks_and_execs_are_followed(cardprof, compile_c, tmp_path):
    copied(program := compile_c("family.c", "-pthread"), tmp_path / "relative")
    result = cardprof.record("--", program)
    rows = result.rows("report", "--group-by", "process,thread,function", "--top", "4")
    assert {(row["process"], row["thread"], row["function"]) for row in rows} == {
        ("family", "family", "before_main"),
        ("family", "worker", "in_thread"),
        ("family", "family", "in_child"),
        ("relative", "relative", "after_exec"),
    }
    quarter = pytest.approx(result.user_share() / 4, abs=0.05)
    assert all(row["share"] == quarter for row in rows)
    assert len({row["pid"] for row in rows}) == 2


def test_the_program_has_the_callers_streams_directory_and_environment(cardprof, tmp_path):
    read, write = os.pipe()
    script = (
        f'cat; pwd; echo "$ONE $TWO ${{GRPC_VERBOSITY-unset}}"; echo oops >&2; echo extra >&{write}'
    )
    options = {"env": {"ONE": "1"}, "input": "typed\n", "pass_fds": [write]}
    done = cardprof.record("--env", "TWO=a=b", "--", "bash", "-c", script, **options).process
    os.close(write)
    assert done.stdout == f"typed\n{tmp_path}\n1 a=b unset\n"
    assert done.stderr.startswith("oops\n")
    assert os.read(read, 100) == b"extra\n"


def test_the_agent_takes_priority_and_the_program_keeps_the_callers(cardprof):
    cardprof.prefix = ("nice", "-n", "3")
    callers = min(os.nice(0) + 3, 19)
    done = cardprof.record("--", "sh", "-c", "nice; cat /proc/$PPID/task/*/stat").process
    programs, *threads = done.stdout.splitlines()
    agents = {int(line.rpartition(")")[2].split()[16]) for line in threads}
    may_raise = not subprocess.run(["nice", "-n", "-1", "true"], capture_output=True).stderr
    assert (int(programs), agents) == (callers, {-10 if may_raise else callers})


def test_no_inject_leaves_the_environment_as_it_was(cardprof):
    seen = cardprof.record("--no-inject", "--", "env", "-0").process.stdout.split("\0")[:-1]
    assert dict(entry.split("=", 1) for entry in seen) == cardprof.env


@pytest.mark.parametrize(
    ("script", "status", "note"),
    [("exit 7", 7, "status 7"), ("kill -SEGV $$", 139, "SIGSEGV"), ("kill -9 $$", 137, "SIGKILL")],
)
def test_how_a_program_ended_is_passed_on_and_its_result_kept(cardprof, script, status, note):
    result = cardprof.record("--", "sh", "-c", script, status=status)
    assert note in result.process.stderr
    assert note in result.notes()


def test_a_program_that_cannot_run_gets_the_status_of_env_and_no_result(cardprof, tmp_path):
    (tmp_path / "plain").write_text("text")
    assert "not on PATH" in cardprof.fails("record", "-o", "out", "--", "nonesuch", status=127)
    assert "denied" in cardprof.fails("record", "-o", "out", "--", "./plain", status=126)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--call-graph lbr -- true", "'lbr' is not one of"),
        ("-F 0 -- true", "frequency"),
        ("-F 999999 -- true", "at most"),
        ("--search-dir nowhere -- true", "nowhere does not exist"),
        ("--search-dir sorce=. -- true", "not a kind of search directory"),
        ("--card nonesuch -- true", "no card called"),
        ("--env NAME -- true", "NAME=VALUE"),
        ("--pid 4194303", "no process"),
        ("--pid 1 -- true", "--while"),
        ("-o /dev/null/out -- true", "cannot create"),
        ("", "say what to record"),
    ],
)
def test_a_mistake_gets_one_message(cardprof, tmp_path, arguments, cause):
    assert cause in cardprof.fails("record", *arguments.split(), status=125)
    assert not list(tmp_path.glob("*.cardprof"))


def test_a_result_is_never_overwritten(cardprof, tmp_path):
    for _ in range(2):
        cardprof.run("record", "--", "true")
    assert sorted(path.name for path in tmp_path.glob("r0*")) == ["r000.cardprof", "r001.cardprof"]
    message = cardprof.fails("record", "-o", "r000.cardprof", "--", "touch", "ran", status=125)
    assert "already exists" in message
    assert not (tmp_path / "ran").exists()


def busy_child(process, name):
    def find():
        children = psutil.Process(process.pid).children(recursive=True)
        return next((c for c in children if c.name() == name and c.cpu_times().user > 0.25), None)

    return wait_for(find)


@pytest.mark.parametrize("to_group", [False, True])
def test_ctrl_c_ends_the_session_and_keeps_it(cardprof, compile_c, tmp_path, to_group):
    program = compile_c("three_to_one.c")
    process = cardprof.start("record", "-o", "out", "--", program, 60000, start_new_session=True)
    busy_child(process, "three_to_one")
    (os.killpg if to_group else os.kill)(process.pid, signal.SIGINT)
    assert "SIGINT" in process.communicate()[1]
    assert process.returncode == 130
    assert Recording(cardprof, tmp_path / "out").by()["heavy"] > 0.5


def test_killing_cardprof_leaves_no_process_and_a_result_that_opens(cardprof, compile_c, tmp_path):
    program = compile_c("three_to_one.c")
    process = cardprof.start("record", "-o", "out", "--", program, 60000)
    child = busy_child(process, "three_to_one")
    wait_for(lambda: (tmp_path / "out/index/0/time").stat().st_size > 800)
    process.kill()
    process.communicate()
    wait_for(lambda: not child.is_running())
    result = Recording(cardprof, tmp_path / "out")
    assert result.by()["heavy"] > 0.5
    assert "cut short" in result.notes()
    assert result.rows("info")[0]["lost"] is None


def test_duration_ends_a_launched_program(cardprof, compile_c):
    result = cardprof.record(
        "--duration", 0.5, "--", compile_c("three_to_one.c"), 60000, status=143
    )
    assert "ended by --duration" in result.notes()
    assert result.by()["heavy"] > 0.5


@pytest.mark.alone
def test_attaching_samples_a_running_process_and_leaves_it_running(cardprof, compile_c, spawn):
    process = spawn([compile_c("three_to_one.c"), 600000])
    result = cardprof.record("--pid", process.pid, "--duration", 2)
    assert_three_to_one(result.by(), least=0.9, within=0.08)
    assert list(result.by("process")) == ["three_to_one"]
    assert psutil.Process(process.pid).status() == psutil.STATUS_RUNNING


def test_attaching_covers_each_thread_once(cardprof, spawn):
    script = """
import hashlib, sys, threading, time
def work():
    go.wait()
    left = 0.2
    while left > 0:  # As FOR_MS in spin.h.
        before = time.thread_time()
        hashlib.sha1(bytes(100000))
        left -= min(time.thread_time() - before, 0.005)
go = threading.Event()
for _ in range(3): threading.Thread(target=work).start()
print(flush=True); sys.stdin.readline()
threading.Thread(target=work).start(); go.set()
"""
    process = spawn([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    process.stdout.readline()
    host = f"cd /proc/{process.pid}; echo >fd/0; until grep -q zombie status; do sleep 0.1; done"
    result = cardprof.record("--pid", process.pid, "--while", "--", "sh", "-c", host)
    rows = result.rows("report", "--group-by", "thread", "--top", "4")
    assert [row["share"] for row in rows] == pytest.approx([0.25] * 4, abs=0.05)


def test_every_lost_sample_is_counted(cardprof, compile_c, tmp_path):
    program = compile_c("three_to_one.c")
    arguments = ("-o", "out", "-e", "cpu-clock", "--call-graph", "dwarf", "--", program, 2000)
    process = cardprof.start("record", *arguments)
    child = busy_child(process, "three_to_one")
    agent = child.parent()
    agent.suspend()
    wait_for(lambda: child.status() == psutil.STATUS_ZOMBIE)
    agent.resume()
    assert "were lost" in process.communicate()[1]
    (row,) = Recording(cardprof, tmp_path / "out").rows("info")
    assert row["lost"] > 500
    assert row["samples"] + row["lost"] == pytest.approx(1994, rel=0.1)


def test_linux_is_named_from_kallsyms(cardprof):
    needs.root()
    result = cardprof.record("--", "dd", "if=/dev/urandom", "of=/dev/null", "bs=1M", "count=100")
    assert result.by("category")["Linux"] > 0.8
    known = set(Path("/proc/kallsyms").read_text().split())
    rows = result.rows("report", "--module", "vmlinux")
    assert {row["function"] for row in rows if row["module"] == "vmlinux"} <= known
    assert any("random" in row["function"] and row["total_share"] > 0.7 for row in rows)


def test_where_nothing_may_be_sampled_the_fix_is_named(cardprof, compile_c):
    forbidding = compile_c("forbid_perf.c")
    done = subprocess.run(
        [forbidding, *cardprof.command("record", "--", "true")],
        env=cardprof.env, cwd=cardprof.folder, capture_output=True, text=True,
    )  # fmt: skip
    assert done.returncode == 125
    assert re.fullmatch(r"cardprof: may not sample anything.*(PERFMON|sysctl).*\n", done.stderr)


def test_a_long_step_shows_progress_on_a_terminal(cardprof, spawn):
    ours, theirs = pty.openpty()
    target = spawn(["sleep", 60])
    process = cardprof.start("record", "--pid", target.pid, stderr=theirs, env={"TERM": "xterm"})
    shown = b""
    while b"recording: 0 samples" not in shown:
        assert select.select([ours], [], [], 30)[0], shown
        shown += os.read(ours, 4096)
    target.kill()
    assert process.wait() == 0


@pytest.mark.parametrize("command", ["exec {}", "{}; true"])
def test_a_program_that_linux_stops_sampling_is_named(cardprof, compile_c, command):
    needs.root()
    program = compile_c("three_to_one.c", name="privileged")
    if os.statvfs(program).f_flag & os.ST_NOSUID:
        pytest.skip("needs a temporary folder that honours set-user-ID")
    script = "sh", "-c", command.format(program)
    assert "sampled nothing" not in cardprof.record("--", *script).notes("report")
    shutil.chown(program, "nobody")
    program.chmod(0o4755)
    result = cardprof.record("--", *script)
    assert "heavy" not in result.by()
    assert "Linux sampled nothing of privileged," in result.notes("report")
    assert "too little CPU time" not in result.notes("report")
