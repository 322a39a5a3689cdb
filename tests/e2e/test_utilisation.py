"""Busy cores, threads' activity and holes, from context switches."""

import os
import re
import struct
import sys

import numpy as np
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cardprof.proto.raw_pb2 import Losses
from cardprof.results.decode import native
from cardprof.results.index.measures import Measures
from cardprof.results.index.seal import Checksums
from cardprof.results.index.summary import Summary
from support import needs
from support.product import wait_for


def busy_s(result, *arguments):
    rows = result.rows("timeline", "--track", "utilisation", *arguments)
    return sum(row["busy_cores"] * (row["end_ns"] - row["start_ns"]) for row in rows) / 1e9


def assert_agrees_with_getrusage(result):
    """A thread that its hypervisor has stopped is still on its CPU, but is not charged."""
    context = result.rows("info")[0]["context"]
    used_s, measured_s = float(result.process.stdout), busy_s(result)
    assert 0.97 * used_s <= measured_s <= 1.03 * used_s + context["stolen_ns"] / 1e9


@pytest.fixture
def holes(cardprof, compile_c):
    program = compile_c("holes.c", "-pthread")
    return lambda *flags: cardprof.record(*flags, "--", program)


@pytest.mark.alone
def test_one_work_group_keeps_one_core_busy_and_many_keep_all(cardprof, compile_c, tmp_path):
    needs.opencl()
    cores = min(len(os.sched_getaffinity(0)), 4)
    environment = {
        "OCL_ICD_VENDORS": str(needs.file("/etc/OpenCL/vendors/pocl.icd")),
        "POCL_CACHE_DIR": str(tmp_path / "cache"),
        "POCL_MAX_PTHREAD_COUNT": str(cores),
    }
    program = compile_c("work_groups.c", "-lOpenCL")
    for groups, expected in ((1, 1), (64, cores)):
        cardprof.record("--", program, groups, 1, env=environment)  # Fills the cache.
        result = cardprof.record("--", program, groups, env=environment)
        assert_agrees_with_getrusage(result)
        end_s = result.rows("info")[0]["duration_ns"] / 1e9
        window = ("--time", f"{0.5 * end_s}:{0.8 * end_s}")
        # What other processes take of the cores is counted too, so that no load upsets the test.
        threads = result.rows("timeline", "--view", "threads", *window)
        taken_s = sum(row["preempted_ns"] for row in threads) / 1e9
        measured_s = busy_s(result, *window)
        assert (measured_s + taken_s) / (0.3 * end_s) == pytest.approx(expected, rel=0.05)


@pytest.mark.alone
def test_the_views_agree_with_each_other_and_with_the_program(holes):
    result = holes()
    assert_agrees_with_getrusage(result)
    threads = {row["thread"]: row for row in result.rows("timeline", "--view", "threads")}
    assert threads.keys() == {"holes", "helper"}
    assert all(row["blocked_ns"] >= 0.499e9 for row in threads.values())
    total_s = busy_s(result)
    assert sum(row["busy_ns"] for row in threads.values()) / 1e9 == pytest.approx(total_s)
    assert busy_s(result, "--thread", "helper") == pytest.approx(threads["helper"]["busy_ns"] / 1e9)
    assert busy_s(result, "--step", "0.001") == pytest.approx(total_s)
    levels = result.rows("timeline", "--view", "concurrency")
    assert sum(row["busy_cores"] * row["time_ns"] for row in levels) / 1e9 == pytest.approx(total_s)
    assert sum(row["share"] for row in levels) == pytest.approx(1)
    assert levels[0]["time_ns"] >= 0.49e9
    chart = result.cardprof.run("timeline", result.path, "--track", "utilisation").stdout
    assert "#" in chart and "Hole at --time" in chart


def test_a_hole_names_what_the_threads_waited_in(holes):
    needs.samples_in_linux()
    result = holes("--waits")
    rows = result.rows("timeline", "--view", "holes")
    napping = [row for row in rows if "nanosleep" in row["explanation"]]
    hole = max(napping, key=lambda row: row["idle_ns"])
    assert hole["end_ns"] - hole["start_ns"] >= 0.499e9
    assert "pthread_barrier_wait" in hole["explanation"]
    assert all(wait["state"] == "blocked" and wait["is_exact"] for wait in hole["waiting"])
    idle = [row for row in result.rows("timeline", "--step", "0.1") if not row["busy_cores"]]
    assert (
        result.rows("report", "--time", f"{idle[1]['start_ns'] / 1e9}:{idle[1]['end_ns'] / 1e9}")
        == []
    )


@pytest.mark.alone
def test_a_running_process_is_seen_from_the_start(cardprof, compile_c, spawn):
    process = spawn([compile_c("three_to_one.c"), 60000])
    result = cardprof.record("-e", "cpu-clock", "--pid", process.pid, "--duration", 1)
    (row,) = result.rows("info")
    assert busy_s(result) == pytest.approx(row["count"] / 1e9, abs=0.1)
    (thread,) = result.rows("timeline", "--view", "threads")
    assert (thread["tid"], thread["blocked_ns"]) == (process.pid, 0)
    assert thread["busy_ns"] + thread["preempted_ns"] >= 0.8e9


def test_utilisation_outlives_the_index(holes):
    result = holes()
    before = result.rows("timeline")
    (result.path / "index/0/summary.json").unlink()
    assert result.rows("timeline") == before


def test_missing_data_and_wrong_flags_are_explained(cardprof):
    result = cardprof.record("--no-utilisation", "--", "true")
    assert result.rows("timeline") == []
    assert "without --no-utilisation" in result.notes("timeline")
    assert "--count EVENT" in result.notes("timeline", "--track", "counters")
    result = cardprof.record("--", "sleep", "1.1")
    assert "Nothing was recorded at that time" in result.notes("timeline", "--time", "100:")
    assert "No thread that ran" in result.notes("timeline", "--thread", "nobody")
    refusal = cardprof.fails("timeline", result.path, "--function", "main", status=2)
    assert "--function cannot narrow this table" in refusal
    assert "longer --step" in cardprof.fails("timeline", result.path, "--step", "0.000001")
    assert "holes" in cardprof.fails("timeline", result.path, "--view", "hoels", status=2)


def test_the_card_and_its_other_load_are_described(cardprof, compile_c, spawn):
    hog = spawn([compile_c("three_to_one.c", name="hog"), 60000])
    wait_for(lambda: psutil.Process(hog.pid).name() == "hog")
    # It waits until the other process has had enough CPU time.
    watcher = (
        f"import psutil, time; p = psutil.Process({hog.pid}); end = p.cpu_times().user + 1.5\n"
        "while p.cpu_times().user < end: time.sleep(0.1)"
    )
    result = cardprof.record("--", sys.executable, "-c", watcher)
    context = result.rows("info")[0]["context"]
    assert context["memory_bytes"] == psutil.virtual_memory().total
    assert (context["cpus"], context["cores"]) == (os.cpu_count(), psutil.cpu_count(logical=False))
    assert context["others_cpu_ns"] >= 0.8e9
    assert context["others"] and all(other["cpu_ns"] > 0 for other in context["others"])
    assert "Other processes kept" in result.notes()


def test_lost_switches_are_counted(cardprof, compile_c):
    """The program stops its agent, and then makes 200,000 records."""
    script = f"kill -STOP $PPID; {compile_c('context_switches.c')} 50000; kill -CONT $PPID"
    result = cardprof.record("--", "sh", "-c", script)
    (lost,) = re.findall(r"([\d,]+) context switch records were lost", result.notes("timeline"))
    kept = (result.path / "index/0/turns").stat().st_size // native.TURN.itemsize
    assert kept < 100_000
    assert 199_000 <= kept + int(lost.replace(",", "")) <= 400_000


_SWITCH, _LEAVING, _PREEMPTED = 14, 1 << 13, 1 << 14
_KINDS = {0: native.BEGAN, _LEAVING: native.BLOCKED, _LEAVING | _PREEMPTED: native.PREEMPTED}


@given(
    st.lists(
        st.tuples(st.integers(0, 2**62), st.integers(1, 2**31), st.sampled_from(list(_KINDS)))
    ),
    st.binary(max_size=100),
)
def test_switch_records_are_read_whatever_follows_them(tmp_path_factory, switches, rubbish):
    folder = tmp_path_factory.mktemp("index")
    records = (struct.pack("<IHHIIQ", _SWITCH, how, 24, 1, tid, ns) for ns, tid, how in switches)
    measures = Measures(folder, Summary(start_ns=5), Checksums())
    measures.add_switches(3, b"".join(records) + rubbish)
    measures.finish(Losses())
    turns = np.fromfile(folder / "turns", native.TURN).tolist()
    assert turns[: len(switches)] == [(ns - 5, tid, 3, _KINDS[how]) for ns, tid, how in switches]
