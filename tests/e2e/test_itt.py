import os
import signal
import subprocess
from collections import Counter
from itertools import pairwise

import psutil
import pytest

from support import needs
from support.product import Recording, assert_three_to_one

pytestmark = pytest.mark.runtimes

ITTAPI = """
import ittapi, time
def spin(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        sum(range(20000))
with ittapi.task("heavy", domain="python"):
    spin(0.6)
with ittapi.task("light", domain="python"):
    spin(0.2)
"""
TORCH = """
import torch
torch.set_num_threads(1)
a = torch.rand(800, 800)
with torch.autograd.profiler.emit_itt():
    for _ in range(10):
        with torch.profiler.itt.range("step"):
            torch.mm(a, a)
"""


@pytest.fixture
def scene(cardprof, with_itt):
    client = with_itt("itt_client.c")
    return lambda name, *flags, **options: cardprof.record(*flags, "--", client, name, **options)


def track(result, name, *arguments):
    return result.rows("timeline", "--track", name, *arguments)


def losses(result):
    return result.rows("info")[0]["trace_losses"]


def test_the_declared_interface_is_intels(with_itt):
    # The library makes handles only if some collector is named.
    variables = {"INTEL_LIBITTNOTIFY64": "libm.so.6"}
    subprocess.run(with_itt("itt_abi_check.c"), check=True, env=variables)


def test_a_counter_holds_each_value_from_its_change_to_the_next(scene):
    result = scene("counter")
    rows = track(result, "counters")
    assert [(row["domain"], row["name"], row["value"]) for row in rows] == [
        ("shop", "items", value) for value in (5, 6, 7, 6)
    ]
    assert [row["end_ns"] for row in rows[:-1]] == [row["start_ns"] for row in rows[1:]]
    assert rows[0]["start_ns"] >= 10**9
    changes = [
        [float(t) * 1e9 for t in line.split()] for line in result.process.stdout.splitlines()
    ]
    for row, (first, last) in zip(rows, pairwise(changes), strict=True):
        assert last[0] - first[1] - 1000 <= row["duration_ns"] <= last[1] - first[0] + 1000


def test_counters_of_every_type_keep_their_values(scene):
    rows = track(scene("types"), "counters")
    assert {row["name"]: row["value"] for row in rows} == {
        "u64": 2**64 - 1,
        "s64": -(2**63),
        "u32": 2**32 - 1,
        "s32": -32,
        "u16": 65535,
        "s16": -16,
        "float": 0.5,
        "double": -2.25,
        "nan": None,
        "named": 9,
        "shared": 4000,
    }
    assert [row["value"] for row in rows if row["name"] == "shared"] == list(range(1, 4001))


def test_annotations_arrive_and_samples_group_by_them(scene):
    result = scene("annotations")
    tasks = {row["name"]: row for row in track(result, "tasks")}
    assert {name: row["kind"] for name, row in tasks.items()} == {
        **dict.fromkeys(("outer", "heavy", "light", "helping", "own clock"), "task"),
        **dict.fromkeys(("first", "second"), "overlapped"),
        "region": "region",
        "marker": "marker",
        "event": "event",
        "version": "metadata",
    }
    assert {name: row["metadata"] for name, row in tasks.items() if row["metadata"]} == {
        "outer": {"size": "3 -4"},
        "heavy": {"file": "a.txt"},
        "first": {"part %d": "part 7"},
        "version": {"version": "1.2"},
    }
    first, second = tasks["first"], tasks["second"]
    assert first["start_ns"] < second["start_ns"] < first["end_ns"] < second["end_ns"]
    assert tasks["own clock"]["duration_ns"] == 2_000_000
    assert [row["duration_ns"] for row in track(result, "frames")][1:] == [5000]
    assert losses(result) == {}

    assert_three_to_one(result.by("task"))
    assert result.by("thread", "--task", "helping").keys() == {"a helper with a long name"}
    assert {"heavy", "light"} <= result.by("task", "--task", "outer").keys()
    assert result.by("frame", "--function", "wanted")["test"] > 0.85
    assert result.by("frame", "--function", "unwanted").keys() == {None}
    assert "Try heavy" in result.notes("report", "--task", "heavi")

    rows = track(result, "tasks")
    for name in (result.path / "index/0/trace").glob("spans.*"):
        name.write_bytes(b"\xff" * name.stat().st_size)
    assert track(result, "tasks") == rows


def test_a_container_with_its_own_pids_and_network_is_traced(cardprof, with_itt):
    needs.root()
    isolated = (needs.tool("unshare"), "--net", "--pid", "--fork")
    result = cardprof.record("--", *isolated, with_itt("itt_client.c"), "annotations")
    assert {"heavy", "light", "helping"} <= result.by("task", "--function", "wanted").keys()


def test_tbbs_tasks_come_only_when_asked_for(scene):
    result = scene("annotations", "--env", "CARDPROF_TBB_TASKS=1")
    assert [row["name"] for row in track(result, "tasks") if row["domain"] == "tbb"] == [
        "scheduling"
    ]


def test_nothing_is_kept_while_paused(cardprof, scene):
    result = scene("pauses", "--start-paused")
    assert [row["name"] for row in track(result, "tasks")] == ["during"]
    assert "unwanted" not in (shares := result.by("function")) and shares["wanted"] > 0.5
    assert "Only the time outside pauses counts" in result.notes("report")
    assert [row["name"] for row in track(scene("pauses"), "tasks")] == ["before", "during"]
    never = cardprof.record("--start-paused", "--", "true")
    assert "nothing called __itt_resume" in never.process.stderr
    assert "--no-inject" in cardprof.fails(
        "record", "--start-paused", "--no-inject", "true", status=125
    )


def test_records_outlast_processes_that_end_at_once(scene):
    result = scene("abrupt", status=137)
    rows = track(result, "tasks")
    assert Counter((row["name"], row["open"]) for row in rows) == {
        ("parent", True): 1,
        ("child", False): 50,
    }
    assert len({row["pid"] for row in rows}) == 51
    assert rows[0]["end_ns"] >= max(row["end_ns"] for row in rows[1:])
    assert losses(result) == {"open": 1}
    assert "could not read" not in result.notes()


def test_misuse_is_counted(cardprof, scene):
    result = scene("misuse")
    assert [row["name"] for row in track(result, "tasks")] == [
        "[unnamed]",
        "x" * 4096,
        "\\xff\033[2J",
    ]
    assert losses(result) == {"unbalanced": 3, "misused": 5}
    assert "\033" not in cardprof.run("timeline", result.path, "--track", "tasks").stdout


def test_a_scribbled_log_harms_nobody(scene):
    result = scene("scribble")
    assert result.process.stdout == "unharmed\n"
    assert losses(result)["damaged"] > 0 and "overwritten" in result.process.stderr
    assert result.rows("info")[0]["cut_short"] is None


def test_a_full_log_drops_and_counts(cardprof, with_itt):
    path = cardprof.new_path()
    # The limit on files makes the log small.
    command = (needs.tool("prlimit"), "--fsize=2000000", with_itt("itt_client.c"), "flood")
    with cardprof.start("record", "-o", path, "--", *command, stdin=subprocess.PIPE) as process:
        assert process.stdout.readline() == "ready\n"
        children = psutil.Process(process.pid).children(recursive=True)
        (agent,) = (child.parent() for child in children if child.name() == "itt_client")
        os.kill(agent.pid, signal.SIGSTOP)
        try:
            print(file=process.stdin, flush=True)
            assert process.stdout.readline() == "done\n"
        finally:
            os.kill(agent.pid, signal.SIGCONT)
        process.communicate("\n")
    result = Recording(cardprof, path)
    rows, lost = track(result, "tasks"), losses(result)
    kept = sum(2 - row["open"] for row in rows) + lost.get("unbalanced", 0)
    assert lost["dropped"] > 0 and kept + lost["dropped"] == 200000


def test_pypis_ittapi_gives_its_tasks(cardprof):
    result = cardprof.record("--", needs.fetched("itt-clients") / "bin/python", "-c", ITTAPI)
    assert [(row["domain"], row["name"]) for row in track(result, "tasks")] == [
        ("python", "heavy"),
        ("python", "light"),
    ]
    assert_three_to_one(result.by("task"))


def test_torch_gives_its_tasks(cardprof):
    needs.machine("x86_64")
    result = cardprof.record("--", needs.fetched("itt-clients") / "bin/python", "-c", TORCH)
    names = Counter(row["name"] for row in track(result, "tasks"))
    assert (names["step"], names["aten::mm"]) == (10, 10), names
    assert result.by("task", "--task", "step")["aten::mm"] > 0.9
