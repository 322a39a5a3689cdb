"""Samples of CPython have the Python frames of their own instant, and the program is unharmed."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from cardprof.results.python.codes import UNKNOWN_FRAMES
from support import needs, python
from support.processes import compile_into
from support.product import wait_for
from support.python import PROGRAMS, stacks, under

EVALUATOR = "_PyEval_EvalFrameDefault"
# Of a thread's CPU time. That includes what a hypervisor takes, when no timer can fire.
LEAST_SAMPLED = 0.88
BUSY = "import time\ndef busy():\n while time.process_time() < 0.4: sum(range(1000))\nbusy()"


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    folder = tmp_path_factory.mktemp("turns")
    return compile_into(folder, "python/turns.c", "-shared", "-fPIC", "-fno-inline")


def assert_each_turn_is_right(found, work, least):
    pairs = [
        (f"Turns.{a}", f"{work}_for_{b}") for a in ("first", "second") for b in ("first", "second")
    ]
    right, wrong = (sum(under(found, *pairs[n]) for n in some) for some in ((0, 3), (1, 2)))
    total = under(found, f"{work}_for_first") + under(found, f"{work}_for_second")
    assert total > 400
    assert right >= least * total
    assert wrong <= 0.002 * total


@python.each_version
def test_functions_that_take_turns_each_get_their_own_samples(cardprof, library, version):
    command = (python.interpreter(version), PROGRAMS / "turns.py", library, "spin", 0.6)
    result = cardprof.record("--", *command)
    found = stacks(result)
    assert_each_turn_is_right(found, "spin", 0.98)
    assert LEAST_SAMPLED <= under(found, "take_turns") / 0.6 / 997 <= 1.15  # None counts twice.
    assert under(found, "take_turns", EVALUATOR) <= 0.01 * found.total()
    lines = {row["source"].strip(): row["share"] for row in result.rows("annotate", "take_turns")}
    # Five rounds take about one period, so the samples may fall in step, and not half on each.
    for turn in ("first", "second"):
        native = under(found, f"spin_for_{turn}") / under(found, "take_turns")
        assert lines[f"turns.{turn}(size)"] == pytest.approx(native, abs=0.05) and native > 0.1


@pytest.mark.slow
@python.each_version
def test_page_faults_get_the_right_frames_or_a_reason(cardprof, library, version):
    needs.samples_in_linux()
    command = (python.interpreter(version), PROGRAMS / "turns.py", library, "touch", 0.6)
    result = cardprof.record("--", *command)
    found = stacks(result)
    assert result.user_share() < 0.8
    assert_each_turn_is_right(found, "touch", 0.9)
    touching = under(found, "touch_for_first") + under(found, "touch_for_second")
    assert LEAST_SAMPLED <= touching / 0.6 / 997 <= 1.15  # None is dropped, or counts twice.
    bare = [
        s for s in found if "touch_for_first" in s and not {"take_turns", UNKNOWN_FRAMES} & {*s}
    ]
    assert sum(found[stack] for stack in bare) <= 0.01 * found.total()


@pytest.mark.slow
@pytest.mark.parametrize("version", ["3.11", pytest.param("3.14", marks=pytest.mark.runtimes)])
def test_time_in_linux_never_goes_to_another_caller_of_the_same_function(cardprof, version):
    needs.samples_in_linux()
    result = cardprof.record("--", python.interpreter(version), PROGRAMS / "callers.py", 0.5)
    found = stacks(result)
    zeroing = {s: n for s, n in found.items() if any("read_iter_zero" in name for name in s)}
    total = sum(zeroing.values())
    assert total > 50
    assert under(zeroing, "briefly") == 0
    assert under(zeroing, "read") > 0.5 * total
    assert under(zeroing, "at_length") + under(zeroing, UNKNOWN_FRAMES) >= total
    assert "the totals of the missing ones lack this time" in result.notes("report")


@pytest.mark.slow
@python.each_version
def test_frames_that_are_freed_and_moved_do_not_harm_the_program(cardprof, library, version):
    command = (python.interpreter(version), PROGRAMS / "upheavals.py", library, 0.03)
    result = cardprof.record("-F", 5000, "--", *command)
    assert result.process.stdout.endswith("with_faulthandler\n")
    assert under(stacks(result), "descend") > 0


@pytest.mark.slow
@python.each_version
def test_threads_children_coroutines_and_callbacks_have_their_frames(cardprof, library, version):
    result = cardprof.record("--", python.interpreter(version), PROGRAMS / "scenes.py", library)
    found = stacks(result)
    for callers in (
        ("Thread._bootstrap", "Thread.run", "in_thread"),
        ("BaseProcess.start", "in_forked_child"),
        ("spawn_main", "in_spawned_child"),
        ("Handle._run", "awaiting", "in_coroutine"),
        ("<module>", "calling_c", "ffi_call", "call_back", "called_from_c"),
        ("<module>", "after_exec"),
    ):
        assert 80 < under(found, *callers, "compute", "ffi_call", "spin_for_first") < 150, callers
    source = (PROGRAMS / "scenes.py").read_text().splitlines()
    top = result.rows("report", "--group-by", "line", "--function", "only_python")[0]
    assert top["file"] == str(PROGRAMS / "scenes.py")
    assert source[top["line"] - 1].endswith("# The busy line.")


@pytest.mark.slow
def test_the_interpreters_frames_are_shown_when_asked_for(cardprof):
    found = stacks(cardprof.record("--interpreter-frames", "--", python.interpreter(), "-c", BUSY))
    assert under(found, "Py_BytesMain", "PyEval_EvalCode", "<module>", "busy") > 300


def unmarked(found):
    """Returns how many samples run Python's code, and show neither that nor a mark."""
    return sum(
        count
        for stack, count in found.items()
        if EVALUATOR in stack[:-1] and UNKNOWN_FRAMES not in stack
    )


@python.each_version
def test_the_start_of_a_process_and_a_brief_one_without_the_shim_are_marked(cardprof, version):
    brief = '"$0" -c "import json"; "$0" -I -c "$1"; ' * 5
    work = BUSY.replace("0.4", "0.05")
    result = cardprof.record("--", "sh", "-c", brief, python.interpreter(version), work)
    found = stacks(result)
    assert unmarked(found) == 0
    assert under(found, UNKNOWN_FRAMES, EVALUATOR) > 150
    assert "(not loaded: the interpreter was still starting" in result.notes("report")


def test_a_python_that_a_program_of_another_name_holds_is_marked(cardprof, tmp_path):
    program = shutil.copy(needs.tool("/usr/bin/python3"), tmp_path / "host")
    if b"libpython" in subprocess.check_output(["ldd", program]):
        pytest.skip("needs a Python that is linked statically")
    found = stacks(cardprof.record("--", program, "-I", "-c", BUSY))
    assert unmarked(found) == 0 and under(found, UNKNOWN_FRAMES, EVALUATOR) > 300


def test_perf_trampolines_do_not_repeat_the_frames(cardprof):
    found = stacks(cardprof.record("--", python.interpreter("3.12"), "-X", "perf", "-c", BUSY))
    in_busy = {stack: count for stack, count in found.items() if "busy" in stack}
    assert sum(in_busy.values()) > 300
    assert [stack for stack in in_busy if sum("busy" in name for name in stack[:-1]) > 1] == []


@python.each_version
@pytest.mark.parametrize("is_customised", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_the_program_sees_the_same_surroundings(cardprof, tmp_path, version, is_customised):
    variables = {"PYTHONDONTWRITEBYTECODE": "1"}
    if is_customised:
        (tmp_path / "sitecustomize.py").write_text("import sys\nsys.customised = __name__")
        variables["PYTHONPATH"] = str(tmp_path)
    command = [python.interpreter(version), PROGRAMS / "surroundings.py"]
    alone = subprocess.run(
        ["env", "--default-signal=INT,HUP", *command],
        env=cardprof.env | variables,
        capture_output=True,
        text=True,
    )
    result = cardprof.record("-q", "--", *command, env=variables)
    assert (result.process.stdout, result.process.stderr) == (alone.stdout, alone.stderr)
    assert under(stacks(result), "<module>") > 10


@pytest.mark.slow
@pytest.mark.parametrize("way", ["handles", "blocks", "blocks_all"])
def test_a_program_that_uses_the_signal_gets_only_its_own(cardprof, way):
    result = cardprof.record("--", python.interpreter(), PROGRAMS / "uses_signal.py", way)
    assert result.process.stdout == "True\nTrue\n"
    assert "began to handle, block or wait for SIGURG" in result.notes()
    found = stacks(result)
    assert under(found, "before") > 100
    assert under(found, UNKNOWN_FRAMES) > 100
    assert ("no signal:" if way == "blocks_all" else "signal taken:") in result.notes("why")


SLEEPER = """
#include <time.h>
int interrupted_sleeps(void) {
    int count = 0;
    for (int round = 0; round < 10000; round++) {
        for (volatile int i = 0; i < 20000; i++) continue;
        count += nanosleep(&(struct timespec){.tv_nsec = 1}, NULL) != 0;
    }
    return count;
}
"""


@pytest.mark.slow
def test_no_system_call_is_interrupted(cardprof, compile_c):
    code = (
        "import ctypes, sys\n"
        "def sleeps(): print(ctypes.CDLL(sys.argv[1]).interrupted_sleeps())\n"
        "sleeps()"
    )
    sleeper = compile_c(SLEEPER, "-shared", "-fPIC")
    result = cardprof.record("-F", 5000, "--", python.interpreter(), "-c", code, sleeper)
    assert result.process.stdout == "0\n"
    assert under(stacks(result), "sleeps", "interrupted_sleeps") > 100


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "launcher", "reason"),
    [
        ((), "{python} -I", "under -I, -E and -S"),
        ((), "PYTHONPATH=. {python}", "PYTHONPATH was replaced"),
        (("--call-graph", "fp"), "{python}", "they need the default --call-graph"),
        (("--no-python-frames",), "{python}", "--no-python-frames was given"),
    ],
)
def test_without_python_frames_the_reason_is_given(cardprof, options, launcher, reason):
    script = launcher.format(python=python.interpreter()) + ' -c "$0"'
    result = cardprof.record(*options, "--", "sh", "-c", script, BUSY)
    assert reason in result.notes("report")
    assert reason in " ".join(result.process.stderr.split())
    if not options:
        assert "extend the variable" in result.notes("report")
    found = stacks(result)
    assert under(found, "busy") == 0 and bool(under(found, UNKNOWN_FRAMES)) == (not options)


@pytest.mark.runtimes
@pytest.mark.parametrize("name", ["python3.8", "python3.13t"])
def test_an_unknown_interpreter_gets_native_stacks_and_a_reason(cardprof, name):
    result = cardprof.record("--", needs.fetched(name) / "bin/python", "-c", BUSY)
    assert "cardprof knows the frames of 64-bit CPython 3.9 to 3.14" in result.notes("report")
    assert under(stacks(result), EVALUATOR) > 300


@pytest.mark.slow
def test_the_signals_stop_when_the_agent_is_killed(cardprof, tmp_path):
    code = (
        "import os\nif os.fork(): os.wait()\n"
        "os.setsid()\nprint(os.getpid(), flush=True)\nwhile True: pass"
    )
    recorder = cardprof.start(
        "record", "-o", tmp_path / "r", "--", python.interpreter(), "-c", code
    )
    pid = int(recorder.stdout.readline())

    def parent_of(child):
        return int(Path(f"/proc/{child}/stat").read_text().rpartition(")")[2].split()[1])

    def is_signalled():
        Path(f"/proc/{pid}/clear_refs").write_text("1")
        start = cpu_ticks()
        wait_for(lambda: cpu_ticks() > start + 5)
        log = Path(f"/proc/{pid}/smaps").read_text().partition("cardprof-python-")[2]
        return int(log.partition("Referenced:")[2].split()[0]) > 0

    def cpu_ticks():
        return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11])

    try:
        wait_for(is_signalled)
        os.kill(parent_of(parent_of(pid)), signal.SIGKILL)
        wait_for(lambda: not is_signalled())
    finally:
        os.kill(pid, signal.SIGKILL)
        recorder.communicate()


@pytest.mark.slow
def test_a_program_that_overwrites_its_log_harms_only_its_own_frames(cardprof):
    result = cardprof.record("--", python.interpreter(), PROGRAMS / "scribbles.py")
    assert result.process.stdout == "done\n"
    assert 400 < stacks(result).total() < 700
