"""--delay and --capture-range record only a part of a program, and the rest costs nothing."""

import subprocess
import sys

import pytest

from cardprof.results.result import Result
from support import gpu, invariants, needs, opencl, servers
from support.servers import launches, opencl_server, session

TWO_PHASES = """
#include "spin.h"
APART void early(void) { SPIN(500); }
APART void late(void) { SPIN(30000); }
int main(void) { early(), late(); }
"""


def stored_samples(recording):
    """All that were taken, with those that no table shows."""
    with Result(recording.path, recording.cardprof.home / "cache") as result:
        return result.cards[0].index.summary.rows


def record_lines(cardprof, lines, *flags):
    python, variables = opencl.runtime("pocl", cardprof.folder / "pocl")
    return cardprof.record(*flags, "--", python, servers.PROGRAM, input=lines, env=variables)


def test_a_delay_skips_the_start_and_the_duration_counts_from_its_end(cardprof, compile_c):
    flags = ("--delay", 1.5, "--duration", 0.5, "-e", "cpu-clock", "--count", "task-clock")
    result = cardprof.record(*flags, "--", compile_c(TWO_PHASES), status=None)
    samples = result.by("function", measure="samples")
    assert "early" not in samples and 200 < samples["late"] <= stored_samples(result) < 700
    assert 0.45e9 < result.rows("info")[0]["duration_ns"] < 0.7e9
    assert all(row["measured_share"] == 1 for row in result.rows("info"))
    assert "start, 1.5" in result.notes("report")
    busy = result.rows("timeline", "--track", "utilisation", "--view", "threads")[0]
    assert busy["busy_ns"] / 1e6 == pytest.approx(samples.total(), rel=0.15)


@pytest.mark.runtimes
@pytest.mark.parametrize(
    ("api", "way"),
    [(api, way) for api in ("itt", "nvtx") for way in ("nested", "overlapped")]
    + [("itt", "paused")],
)
def test_only_the_ranges_are_recorded(cardprof, compile_c, api, way):
    itt = needs.fetched("itt")
    flags = (f"-I{itt}/include", itt / "lib/libittnotify.a")
    program = compile_c(
        "ranges.c", *(flags if api == "itt" else ("-DNVTX", f"-I{gpu.toolkit()}/include"))
    )
    flag = ("--start-paused",) if way == "paused" else ("--capture-range", "hot")
    result = cardprof.record(*flag, "--", program, way)

    samples = result.samples_under()
    assert "unwanted" not in samples and samples["wanted"] == pytest.approx(300, abs=20)
    assert stored_samples(result) < 900  # The whole program would give 2,000.
    assert (result.path / "raw/0.chunks").stat().st_size < 2_000_000
    tasks = result.rows("timeline", "--track", "tasks")
    assert [row["name"] for row in tasks] == ["hot", "inner"] * 3
    assert result.rows("info")[0]["trace_losses"] == {} and "in 3 parts" in result.notes("report")

    ranges_ns = sum(row["duration_ns"] for row in tasks if row["name"] == "hot")
    wall_ns = sum(row["period"] for row in result.rows("report", "--event", "wall-time"))
    levels = result.rows("timeline", "--track", "utilisation", "--view", "concurrency")
    assert wall_ns == pytest.approx(ranges_ns, rel=0.02)
    assert sum(row["time_ns"] for row in levels) == pytest.approx(ranges_ns, rel=0.02)
    assert levels[1]["time_ns"] == pytest.approx(300e6, rel=0.1)


def test_python_marks_a_range_and_a_pause_is_no_idle_time(cardprof):
    lines = "launch(50)\ncaptured(7)\nlaunch(3), think(0.8)\n"
    lines += "captured(5, 'mine')\ncaptured(9, 'other')\n"
    result = record_lines(cardprof, lines, "--capture-range", "mine")
    assert launches(result) == {"churn": 12} and "think" not in result.by("function")
    tasks = result.rows("timeline", "--track", "tasks")
    assert [row["name"] for row in tasks] == ["capture", "mine"]
    (device,) = result.rows("kernels", "--devices")
    assert device["span_ns"] < sum(row["duration_ns"] for row in tasks)
    assert "The hot line" in result.invoke("annotate", "churn").stdout
    invariants.check(result.path)


def test_a_prepared_server_is_captured_too(cardprof, spawn):
    server = opencl_server(cardprof, spawn)
    for name, count in (("first", 4), ("second", 6)):
        with session(cardprof, "--pid", server.pid, "--capture-range", name) as result:
            server.ask("launch(9), captured(4, 'first'), launch(9), captured(6, 'second')")
        assert launches(result) == {"churn": count}


def test_cudas_profiler_calls_switch_cupti_on_and_off(cardprof, tmp_path):
    library = tmp_path / "libcupti.so.13"
    gpu.build_stand_in(library, "-DLIBRARY", "-shared", "-fPIC")
    gpu.build_stand_in(tmp_path / "server", library)
    flags = ("--capture-range", "cuda", "--env", f"CARDPROF_CUPTI={library}")
    result = cardprof.record(*flags, "--", tmp_path / "server", "serve", input="wsw[ww]wsww[[w]w")
    assert launches(result) == {"step": 12} and result.rows("info")[0]["trace_losses"] == {}


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (("--delay", 30), "the session ended before its --delay"),
        (("--capture-range", "step"), "never began an NVTX range or an ITT task called step"),
        (("--capture-range", "cuda"), "never called cudaProfilerStart"),
    ],
)
def test_an_empty_result_says_why(cardprof, flags, cause):
    result = cardprof.record(*flags, "--", "sh", "-c", "seq 1000000 | tail -1")
    assert stored_samples(result) == 0 and cause in result.process.stderr


def test_capture_does_nothing_in_a_program_that_is_not_recorded():
    script = "import cardprof, sys\n@cardprof.capture()\ndef f(): return 3\n"
    script += "print(f(), f(), 'numpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "3 3 False\n"


@pytest.mark.parametrize(
    "flags", [("--delay", -1), ("--capture-range", ""), ("--capture-range", "a", "--no-inject")]
)
def test_a_wrong_flag_is_named(cardprof, flags):
    assert flags[0] in cardprof.fails("record", *flags, "--", "true", status=125)
