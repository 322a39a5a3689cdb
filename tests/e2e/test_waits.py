"""`wall-time` and `device-idle` name what real programs waited for."""

import os
import subprocess
import sys

import pytest

from support import needs
from support.opencl import runtime
from support.processes import compile_into
from support.product import Cardprof
from support.users import public_folder, unprivileged

IDLE, WALL = ("--event", "device-idle"), ("--event", "wall-time")
# A blocked thread's frame pointer is unknown, so frames that need it are the hard ones.
FLAGS = ("-O2", "-g", "-fno-omit-frame-pointer", "-pthread")
NAPS = """
#include <unistd.h>
__attribute__((noinline)) void longer(void) { usleep(1500); __asm__ volatile(""); }
__attribute__((noinline)) void shorter(void) { usleep(500); __asm__ volatile(""); }
int main(void) { for (int i = 0; i < 300; i++) longer(), shorter(); }
"""


def totals(result, *arguments):
    """The nanoseconds under each function, callees included."""
    rows = result.rows("report", "--sort", "total", "--top", 0, *arguments)
    whole = weight(result, *arguments)
    return {row["function"]: row["total_share"] * whole for row in rows}


def weight(result, *arguments):
    return sum(row["period"] for row in result.rows("report", "--top", 0, *arguments))


def stacks(result, *arguments):
    done = result.cardprof.run("export", result.path, "--format", "folded", "-o", "-", *arguments)
    lines = (line.rpartition(" ") for line in done.stdout.splitlines() if line[0] != "#")
    return [(stack.split(";"), int(amount)) for stack, _, amount in lines]


def share_with(found, *frames):
    """Of the stacks that have the first frame, the share that has the others too."""
    inside = [(stack, amount) for stack, amount in found if frames[0] in stack]
    having = sum(amount for stack, amount in inside if set(frames) <= set(stack))
    return having / sum(amount for _, amount in inside)


@pytest.fixture(scope="module")
def idle(tmp_path_factory):
    needs.opencl()
    folder = tmp_path_factory.mktemp("idle")
    program = compile_into(folder, "opencl_idle.c", *FLAGS, "-lOpenCL")
    return Cardprof(folder).record("--", program, 10, env=runtime("pocl", folder / "cache")[1])


@pytest.mark.slow
@pytest.mark.alone
def test_idle_time_is_shared_between_sleeping_and_computing_as_it_was_spent(idle):
    loading, augmenting = map(int, idle.process.stdout.split())
    found = totals(idle, *IDLE)
    share = found["load_batch"] / (found["load_batch"] + found["augment"])
    assert share == pytest.approx(loading / (loading + augmenting), abs=0.03)
    assert found["load_batch"] == pytest.approx(loading, rel=0.03)
    assert share_with(stacks(idle, *IDLE), "load_batch", "alone", "main", "_start") == 1


@pytest.mark.slow
def test_a_wait_for_a_thread_or_a_process_says_so_and_what_that_one_did(idle):
    found = stacks(idle, *IDLE)
    assert share_with(found, "with_thread", "[waiting for another thread]", "producer") > 0.7
    assert share_with(found, "with_process", "[waiting for another process]", "worker") > 0.7
    assert share_with(found, "alone", "[waiting for another thread]") == 0


@pytest.mark.slow
def test_idle_time_equals_the_devices_in_any_window(idle):
    launches = sorted(row["start_ns"] for row in idle.rows("kernels", "--instances", "--top", 0))
    inner = f"{(launches[2] + 7_654_321) / 1e9}:{(launches[-4] - 1_234_567) / 1e9}"
    for window in ((), ("--time", inner)):
        (device,) = idle.rows("kernels", "--devices", *window)
        assert weight(idle, *IDLE, *window) == device["idle_ns"] > 0


@pytest.mark.slow
def test_the_advice_names_the_line_that_kept_the_device_idle(idle):
    (finding,) = (row for row in idle.rows("advise") if row["rule"] == "device-idle")
    source = (needs.PROGRAMS / "opencl_idle.c").read_text().splitlines()
    assert finding["function"] == "load_batch"
    assert "usleep(60000)" in source[finding["line"] - 1]
    assert "another thread in with_thread (chiefly opencl_idle.c:" in finding["evidence"]
    assert "which was mostly in producer" in finding["evidence"]


@pytest.mark.slow
def test_an_ordinary_user_gets_the_stacks_of_waits():
    with public_folder() as folder:
        cardprof, program = unprivileged(folder), compile_into(folder, NAPS, *FLAGS)
        result = cardprof.record("--waits", "--", program)
        found = stacks(result, *WALL)
        assert share_with(found, "longer", "main", "_start") == 1
        times = totals(result, *WALL)
        assert times["longer"] > times["shorter"] > 0
        assert times["longer"] + times["shorter"] > 0.5 * weight(result, *WALL)
        assert "--waits" not in result.notes("report", *WALL)

        result = cardprof.record("--waits", "--", "sleep", "0.2")
        assert "blocked in clock_nanosleep" in result.notes("timeline")


def test_waits_have_stacks_only_when_asked_for(cardprof):
    result = cardprof.record("--", "sleep", "0.1")
    assert "[waiting, stack not recorded]" in totals(result, *WALL)
    assert "1 thread (sleep) have no stacks. `record --waits`" in result.notes("report", *WALL)
    result = cardprof.record("--waits", "--", "sleep", "0.1")
    assert totals(result, *WALL)["clock_nanosleep"] >= 100_000_000 - 1_000_000


@pytest.mark.slow
def test_a_process_that_may_not_be_read_is_marked_with_that_reason():
    source = "#include <sys/prctl.h>\n#include <unistd.h>\n"
    source += "int main(void) { prctl(PR_SET_DUMPABLE, 0); usleep(300000); }"
    with public_folder() as folder:
        result = unprivileged(folder).record("--waits", "--", compile_into(folder, source))
        assert result.rows("report", *WALL)[0]["function"] == "[waiting, not allowed to read]"
        assert "CAP_SYS_PTRACE" in result.notes("report", *WALL)


@pytest.mark.slow
def test_a_python_process_that_was_not_prepared_is_read_from_outside(cardprof, spawn):
    script = needs.PROGRAMS / "waiting_threads.py"
    process = spawn([sys.executable, script], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    process.stdout.readline()
    result = cardprof.record("--waits", "--pid", process.pid, "--duration", 1)
    lifetimes = result.rows("report", "--group-by", "thread", *WALL)
    assert {row["tid"] for row in lifetimes} == set(
        map(int, os.listdir(f"/proc/{process.pid}/task"))
    )
    (lifetime,) = {row["period"] for row in lifetimes}
    assert lifetime >= 1e9
    times = totals(result, *WALL)
    for function in ("napping", "locked_out", "computing"):
        assert 0.8 * lifetime < times[function] <= lifetime + 1
    assert "nearby moment" in result.notes("report", *WALL)
    assert "computing" not in totals(result)
    assert weight(result, *WALL, "--time", "0.25:0.5") == 4 * 250_000_000
