"""What filters, windows and keys mean in the tables of a trace, on programs with known answers."""

import shutil

import pytest

from cardprof.analysis.select.selection import matcher, no_match
from cardprof.common.errors import UsageError
from support import gpu, gpu_captures, needs, opencl, results
from support.binaries import tool
from support.product import Cardprof, Recording

SOURCE = needs.PROGRAMS / "opencl_variants.c"
LIGHT, HEAVY = "-DWORK=40000", "-DWORK=160000"
PYTHON = """
import numpy, pyopencl, pyopencl.array
queue = pyopencl.CommandQueue(pyopencl.create_some_context(False))
data = pyopencl.array.to_device(queue, numpy.ones(1000, "f"))
def step():
    doubled = data + data
    return doubled + data + data
for _ in range(3):
    step().get()
"""


@pytest.fixture(scope="module")
def record(tmp_path_factory):
    needs.opencl()
    cardprof = Cardprof(folder := tmp_path_factory.mktemp("variants"))
    tool("cc", "-g", "-O2", SOURCE, "-lOpenCL", "-o", folder / "variants")
    return lambda *builds: cardprof.record("-q", "--", "./variants", *builds)


@pytest.fixture(scope="module")
def built_thrice(record):
    return record(LIGHT, HEAVY, LIGHT)


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    return gpu.Replayed(tmp_path_factory.mktemp("replayed")).scene


def window(first_ns, end_ns):
    return "--time", f"{first_ns / 1e9:.9f}:{end_ns / 1e9:.9f}"


def line_of(comment):
    lines = SOURCE.read_text().splitlines()
    return next(number for number, line in enumerate(lines, 1) if line.endswith(f"// {comment}"))


def test_a_window_inside_a_launch_holds_only_its_own_time(scene):
    pair = scene("pair")
    launch = max(pair.rows("kernels", "--instances"), key=lambda row: row["duration_ns"])
    inside = window(launch["start_ns"] + 100_000, launch["start_ns"] + 600_000)
    (row,) = pair.rows("kernels", *inside)
    assert row["total_ns"] == pytest.approx(500_000, abs=2)
    assert (row["count"], row["started"], row["mean_ns"]) == (1, 0, launch["duration_ns"])
    assert "of whole launches" in pair.notes("kernels", *inside)
    (device,) = pair.rows("kernels", "--devices", *inside)
    assert device["compute_ns"] == device["span_ns"] == row["total_ns"]


def test_a_window_inside_a_gap_is_all_idle(scene):
    everything = scene("everything-counters")
    commands = [
        r for v in ([], ["--transfers"]) for r in everything.rows("kernels", "--instances", *v)
    ]
    last = max(commands, key=lambda row: row["start_ns"] if row["name"] == "in_child" else 0)
    first_ns = min(row["start_ns"] for row in commands if row["pid"] == last["pid"]) - 2_000_000
    (device,) = everything.rows("kernels", "--devices", *window(first_ns, first_ns + 1_000_000))
    assert device["idle_ns"] == device["span_ns"] == pytest.approx(1_000_000, abs=2)


def test_a_task_narrows_the_devices_table_and_has_statistics(scene):
    training = scene("training")
    (whole,) = training.rows("kernels", "--devices")
    (inside,) = training.rows("kernels", "--devices", "--task", "forward")
    kernels = training.rows("kernels", "--task", "forward")
    kernel_ns = sum(row["total_ns"] for row in kernels)
    assert 0.99 * kernel_ns <= inside["compute_ns"] <= kernel_ns < whole["compute_ns"]
    assert 0 < inside["idle_ns"] < whole["idle_ns"]
    tasks = [r for r in training.rows("timeline", "--track", "tasks") if r["name"] == "forward"]
    durations = [row["duration_ns"] for row in tasks]
    (row,) = [row for row in training.rows("kernels", "--tasks") if row["name"] == "forward"]
    got = [row[key] for key in ("count", "total_ns", "min_ns", "max_ns")]
    assert got == [len(tasks), sum(durations), min(durations), max(durations)]
    assert row["kernel_ns"] == kernel_ns


@pytest.mark.parametrize(
    "words",
    [
        "kernels --cpu 0",
        "kernels --devices --function f",
        "kernels --bandwidth --module m",
        "kernels --transfers --kernel k",
        "kernels --api --event cpu-clock",
        "timeline --track tasks --stall wait",
    ],
)
def test_a_filter_that_cannot_apply_is_an_error(scene, words):
    *_, flag, _ = words.split()
    with pytest.raises(UsageError, match=f"{flag} cannot narrow this table; use --time, --card"):
        scene("pair").rows(*words.split())


def test_a_filter_that_keeps_all_work_keeps_the_devices_counters(scene):
    everything = scene("everything-counters")
    whole = everything.rows("kernels", "--bandwidth")
    assert whole and everything.rows("kernels", "--bandwidth", "--process", "*") == whole


@pytest.mark.parametrize("name", ["known-counters", "everything-counters"])
def test_bandwidth_without_a_trace_is_as_with_one(scene, cardprof, name):
    attached = shutil.copytree(gpu.CAPTURES / name, cardprof.new_path())
    kept = [record for record in gpu_captures.records(attached) if not record.HasField("trace")]
    gpu_captures.write(attached, kept)
    launched, untraced = (
        {row["path"]: row for row in each.rows("kernels", "--bandwidth")}
        for each in (scene(name), Recording(cardprof, attached))
    )
    paths = ("dram_read", "dram_write", "l2") if name == "known-counters" else ("pcie_read",)
    for path in paths:
        for key in ("bytes", "bytes_per_second"):
            assert untraced[path][key] == pytest.approx(launched[path][key], rel=0.05), (path, key)


def test_an_exact_name_has_no_wildcards_and_where_chooses_among_namesakes():
    known = [
        ("m", "f(float*)", ""),
        ("m", "f(float*, int)", ""),
        ("m", "g", "a.c"),
        ("m", "g", "b"),
    ]
    for pattern, chosen in {
        "f(float*)": [0],
        "f(fl*)": [0, 1],
        "g": [2, 3],
        "g [a.c]": [2],
    }.items():
        is_wanted = matcher("function", [pattern], known)
        assert [n for n, values in enumerate(known) if is_wanted(values)] == chosen, pattern


@pytest.mark.parametrize("typed", ["GEMM", "gemn_kernel", "*gemm"])
def test_a_mistyped_name_gets_the_names_that_contain_it(typed):
    long_name = "void library::gemm_kernel<float, 128, 64>(float const*, float*, int)"
    known = [(name, None) for name in (long_name, "add", "gather")]
    assert no_match("kernel", [typed], known) == f"No kernel matches {typed}. Try {long_name}."


def test_a_table_has_only_the_notes_that_bear_on_it(scene):
    everything = scene("everything-counters")
    on_samples, on_calls = "so cpu-clock was sampled", "CUDA call failed"
    for words, expected in {
        "info": {on_samples, on_calls},
        "report --event cpu-clock": {on_samples},
        "kernels --api": {on_calls},
        "timeline --track tasks": set(),
    }.items():
        notes = everything.notes(*words.split())
        assert {note for note in (on_samples, on_calls) if note in notes} == expected, words


def test_lost_samples_are_told_wherever_samples_are_used(cardprof):
    lossy = Recording(cardprof, results.altered(cardprof.new_path(), lost=5000))
    assert all("5,000 samples" in lossy.notes(command) for command in ("report", "advise", "info"))
    assert "5,000 samples" not in lossy.notes("report", "--event", "device-time")


def test_single_transfers_and_calls_add_up_to_their_statistics(scene):
    everything = scene("everything-counters")
    for view, figures in (("--transfers", ("bytes",)), ("--api", ())):
        single = everything.rows("kernels", view, "--instances")
        assert [row["start_ns"] for row in single] == sorted(row["start_ns"] for row in single)
        for row in everything.rows("kernels", view):
            alike = [each for each in single if each["name"] == row["name"]]
            assert sum(each["duration_ns"] for each in alike) == row["total_ns"]
            assert all(sum(each[key] for each in alike) == row[key] for key in figures)
    assert [row["error"] for row in single if row["error"]] == ["CUDA_ERROR_OUT_OF_MEMORY"]


@pytest.mark.slow
def test_kernels_of_different_builds_have_a_row_each_in_every_table(built_thrice):
    rows = built_thrice.rows("kernels")
    assert {row["variant"]: row["count"] for row in rows} == {"build 0": 16, "build 1": 8}
    times = {row["variant"]: row["total_ns"] for row in rows}
    leaves = built_thrice.rows("report", "--event", "device-time", "--function", "spin")
    assert {row["where"]: row["period"] for row in leaves if row["period"]} == times
    for key, flag in (("where", "--function"), ("variant", "--kernel")):
        sampled = built_thrice.rows("report", flag, "spin", "--group-by", flag[2:])
        assert {row[key] for row in sampled if row["samples"]} == times.keys()
    (merged,) = built_thrice.rows("kernels", "--group-by", "name")
    assert merged["total_ns"] == sum(times.values())


@pytest.mark.slow
def test_diff_pairs_an_edited_kernel_with_its_old_self(record, built_thrice):
    def compared(before, after):
        rows = before.rows("diff", after.path, "--kernels")
        return {row["variant"]: (row["before_count"], row["after_count"]) for row in rows}

    light, heavy, swapped = record(LIGHT), record(HEAVY), record(HEAVY, LIGHT)
    assert compared(light, heavy) == {None: (8, 8)}
    assert compared(heavy, built_thrice) == {"build 0": (0, 16), "build 1": (8, 8)}
    assert compared(built_thrice, swapped) == {"build 0": (8, 8), "build 1": (16, 8)}
    rows = built_thrice.rows("diff", swapped.path, "--event", "device-time", "--function", "spin")
    counts = {row["where"]: (row["before_samples"], row["after_samples"]) for row in rows}
    assert counts == compared(built_thrice, swapped)


@pytest.mark.slow
def test_launches_and_transfers_are_grouped_by_the_line_that_made_them(built_thrice):
    rows = built_thrice.rows("kernels", "--group-by", "function,line,work_sizes")
    assert {(r["function"], r["line"], r["work_sizes"]): r["count"] for r in rows} == {
        ("forward", line_of("forward"), "64/64"): 18,
        ("backward", line_of("backward"), "128/64"): 6,
    }
    (upload,) = built_thrice.rows("kernels", "--transfers", "--group-by", "line")
    assert (upload["file"], upload["line"]) == (str(SOURCE), line_of("upload"))
    chosen = built_thrice.rows("kernels", "--function", "backward", "--group-by", "build")
    assert {row["build"]: row["count"] for row in chosen} == {0: 2, 1: 2, 2: 2}


@pytest.mark.slow
def test_a_python_programs_line_is_its_own_and_not_its_packages(cardprof, tmp_path):
    needs.opencl()
    (tmp_path / "sums.py").write_text(PYTHON)
    python, variables = opencl.runtime("pocl", tmp_path)
    result = cardprof.record("-F", 1, "--", python, "sums.py", env=variables)
    rows = result.rows("kernels", "--group-by", "function,line")
    assert {(r["function"], r["line"]): r["count"] for r in rows} == {
        ("step", 6): 3,
        ("step", 7): 6,
    }


@pytest.mark.runtimes
def test_a_runtime_whose_times_are_placeholders_shows_no_idle_time(cardprof, compile_c):
    (library,) = needs.fetched("rusticl").glob("usr/lib/*/libRusticlOpenCL.so.1")
    variables = {"OCL_ICD_VENDORS": str(library), "RUSTICL_ENABLE": "llvmpipe", "LP_CL": "1"}
    program = compile_c("opencl_variants.c", "-lOpenCL")
    result = cardprof.record("-F", 1, "--", program, "-DWORK=10", env=variables)
    assert not result.rows("kernels", "--devices")
    assert "gives no true times" in result.notes("kernels")
    assert result.rows("info")[0]["trace_losses"] == {"untimed": 9}
