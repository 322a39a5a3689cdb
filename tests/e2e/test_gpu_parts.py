"""What needs no GPU: NVIDIA's headers, libraries and compiler, refusals, and damaged data."""

import ctypes
import ctypes.util
import json
import re
import shutil
import subprocess
from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cardprof.agent.gpu.nvidia import bindings
from cardprof.agent.gpu.nvidia.metrics import Chip
from cardprof.agent.gpu.nvidia.processes import Processes
from cardprof.common.errors import CardprofError, DamagedFile
from cardprof.common.nvidia import cupti
from cardprof.proto.raw_pb2 import GpuSampling, Trace
from cardprof.results.gpu.placing import place
from cardprof.results.trace.records import COMMAND
from cardprof.symbols.elf.elf_file import ElfFile
from cardprof.vendors.nvidia import errors, sass
from cardprof.vendors.nvidia.cubins import Cubin
from support import gpu, gpu_captures, invariants, needs
from support.gpu import COUNTERS, HOTSPOTS, SOURCES, line_of
from support.product import Recording

START_CUDA = """
#include <dlfcn.h>
#include <stdlib.h>
int main(void) {  // What the driver does when a program starts CUDA.
    int (*start)(void) = dlsym(dlopen(getenv("CUDA_INJECTION64_PATH"), 1), "InitializeInjection");
    return start() == 1 ? 7 : 1;
}
"""
NESTED = """
__device__ __forceinline__ float inner(const float *in, int i) {
    return __sinf(in[i]) * in[i + 7];
}
__device__ __forceinline__ float outer(const float *in, int i) {
    float first = inner(in, i);
    return first / inner(in, 3 * i);
}
__global__ void one(float *out) { out[threadIdx.x] = outer(out, threadIdx.x); }
__global__ void two(float *out, int n) {
    for (int i = 0; i < n; i++)
        out[i] += outer(out, i) + inner(out, n);
}
"""


def texts_of(scene):
    found = []
    gpu_captures.with_texts(
        gpu_captures.records(gpu.CAPTURES / scene), lambda t: found.append(t) or t
    )
    return found


@pytest.fixture(scope="module")
def known_cubin():
    return next(text for text in texts_of("known-hotspots") if text.startswith(b"\x7fELF"))


def rewritten(cardprof, scene, change):
    """A capture whose records have gone through `change`."""
    path = shutil.copytree(gpu.CAPTURES / scene, cardprof.new_path())
    gpu_captures.write(path, change(gpu_captures.records(path)))
    return Recording(cardprof, path)


def test_a_kernel_and_its_namesake_on_the_cpu_are_told_apart_by_the_event(cardprof, compile_c):
    stub = "void conflicting(void) { for (volatile int i = 0; i < 1e8; i++); }"
    program = compile_c(f"{stub} int main(void) {{ conflicting(); }}", "-fno-inline")
    both = cardprof.record("-e", "cpu-clock", "--", program)
    shutil.copy(gpu.CAPTURES / "known-hotspots/raw/0.chunks", both.path / "raw/1.chunks")
    manifest = json.loads((both.path / "result.json").read_text())
    manifest["cards"].append({"name": "gpu"})
    (both.path / "result.json").write_text(json.dumps(manifest))
    for options, module in ((), "[Dynamic]"), (("--event", "cpu-clock"), "program"):
        rows = both.rows("annotate", "conflicting", *options)
        assert {row["module"] for row in rows} == {module}


def nvcc(source, output, *flags):
    command = [gpu.toolkit() / "bin/nvcc", "-cubin", "-arch=sm_90", *flags, source, "-o", output]
    subprocess.run(command, check=True)
    return output


@pytest.mark.runtimes
def test_the_shims_declarations_match_nvidias_headers(compile_c, tmp_path):
    (tmp_path / "string").touch()  # One header includes this of C++'s, and does not use it.
    folders = (gpu.toolkit() / "include", needs.ROOT / "agent/shims", tmp_path)
    compile_c("cupti_abi_check.c", "-w", *(f"-I{folder}" for folder in folders))


@pytest.mark.runtimes
def test_the_helpers_declarations_and_the_errors_match_nvidias_headers(compile_c):
    headers = ("cuda", "cupti_profiler_host", "cupti_pmsampling", "cupti_target")
    lines = [f"#include <{name}.h>" for name in headers]
    lines += [
        "#include <cupti_profiler_target.h>",
        "template <class T> T argument(CUptiResult(T *));",
    ]
    for function in bindings.PARAMETERS:
        theirs, kind = f"decltype(argument(cupti{function}))", bindings.layout(function)[0]
        lines.append(f"static_assert(sizeof({theirs}) == {ctypes.sizeof(kind)});")
        for name, _ in kind._fields_:
            field = getattr(kind, name)
            lines.append(f"static_assert(offsetof({theirs}, {name}) == {field.offset});")
            lines.append(f"static_assert(sizeof({theirs}::{name}) == {field.size});")
    lines += [f"static_assert(CUDA_ERROR_{name} == {code});" for code, name in errors.NAMES.items()]
    compile_c("\n".join([*lines, "int main() {}"]), f"-I{gpu.toolkit()}/include", compiler="c++")


def chip_named(name):
    environment = {b"CARDPROF_CUPTI": bytes(gpu.toolkit() / "lib/libcupti.so.13")}
    return Chip(bindings.Cupti(environment, driver=13000), name.encode())


@pytest.mark.runtimes
@pytest.mark.parametrize(
    ("name", "lacking"), [("GB202", "the tensor cores' use"), ("GB100", "pcie_read or pcie_write")]
)
def test_default_metrics_are_chosen_from_those_that_the_chip_lists(name, lacking):
    notes = []
    chosen = {metric.name for metric in chip_named(name).choose([], notes.append)}
    for title, group in cupti.DEFAULT_GROUPS.items():
        assert all(chosen & set(cupti.spellings(m)) for m in group) == (title not in lacking), title
    assert [lacking in note for note in notes] == [True]


def with_metrics_renamed(cardprof, old, new):
    def change(kept):
        header = next(record.header for record in kept if record.HasField("header"))
        for metric in header.gpu.devices[0].metrics:
            metric.name = metric.name.replace(old, new)
        return kept

    return rewritten(cardprof, "known-counters", change)


def test_a_counter_means_the_same_under_another_chips_name(cardprof):
    renamed = with_metrics_renamed(cardprof, "dram__bytes_", "dram__bytes_op_")
    assert renamed.rows("kernels") == with_metrics_renamed(cardprof, "", "").rows("kernels")
    assert renamed.rows("kernels", "--kernel", "add")[0]["dram_read_bytes"] > 2e9


@pytest.mark.parametrize("divisor", [2, 400])
def test_counts_that_a_kernel_cannot_have_made_in_its_time_are_null(cardprof, divisor):
    """Its launches are made shorter, so the readings hold work that nothing explains."""

    def shorten(kept):
        for record in (record for record in kept if record.HasField("gpu_readings")):
            del record.gpu_readings.pids[:]  # Another process would get the blame.
        for part in (record.trace for record in kept if record.trace.lane == Trace.COMMANDS):
            commands = np.frombuffer(part.data, COMMAND).copy()
            commands["end"] = commands["start"] + (commands["end"] - commands["start"]) // divisor
            part.data = commands.tobytes()
        return kept

    rows = rewritten(cardprof, "known-counters", shorten).rows("kernels")
    (add,) = (row for row in rows if row["name"] == "add")
    assert (add["not_attributed"], add["dram_read_bytes_per_second"]) == ("untraced work", None)
    assert all((row["dram_read_bytes_per_second"] or 0) < 5e12 for row in rows)


def test_a_counter_that_the_chip_lacks_is_null(cardprof):
    lacking = with_metrics_renamed(cardprof, "sm__pipe_tensor", "sm__pipe_other")
    assert {row["tensor_share"] for row in lacking.rows("kernels")} == {None}


@pytest.mark.runtimes
def test_metrics_that_need_two_passes_or_do_not_exist_are_refused():
    chip = chip_named("GH100")
    chosen = [metric.name for metric in chip.choose([], pytest.fail)]
    assert set(chosen) == set(cupti.ALWAYS).union(*cupti.DEFAULT_GROUPS.values())
    assert chip.choose(["DRAM__bytes_read"], pytest.fail)[-1].name == "dram__bytes_read.sum"
    for asked, message in (
        (["sm__warps_active", "sm__inst_executed_realtime"], "need two passes.*separate sessions"),
        (["sm__throughput"], r"needs \d+ passes"),
        (["dram__byte_read.sum"], "did you mean dram__bytes_read.sum"),
    ):
        with pytest.raises(CardprofError, match=message):
            chip.choose(asked, pytest.fail)


@pytest.mark.runtimes
def test_nvtx_ranges_become_tasks(cardprof, compile_c):
    recording = cardprof.record("--", compile_c("nvtx_client.c", f"-I{gpu.toolkit()}/include"))
    rows = recording.rows("timeline", "--track", "tasks")
    assert [row["name"] for row in rows] == [
        "whole",
        "outer",
        "inner",
        "registered",
        "mark",
        "inner",
    ]
    whole, outer, inner, registered, _, childs = rows
    assert inner["end_ns"] + 10**6 <= registered["end_ns"] < outer["end_ns"] <= whole["end_ns"]
    assert (registered["domain"], whole["thread"]) == ("größe €😀", "driver")
    assert childs["pid"] != inner["pid"]
    assert recording.rows("info")[0]["trace_losses"] == {"unbalanced": 1}


@pytest.mark.runtimes
def test_nvtx_ranges_with_payloads_nest_among_the_others_and_get_their_names(cardprof, compile_c):
    recording = cardprof.record("--", compile_c("nvtx_payloads.c", f"-I{gpu.toolkit()}/include"))
    rows = {row["name"]: row for row in recording.rows("timeline", "--track", "tasks")}
    assert list(rows) == ["outer", "pointed", "plain", "embedded", "nameless", "handle", "attached"]
    for inner in ("pointed", "plain", "embedded"):
        assert rows[inner]["end_ns"] + 50_000_000 <= rows["outer"]["end_ns"]
    assert recording.rows("info")[0]["trace_losses"] == {"misused": 1}


@pytest.mark.parametrize(
    ("library", "cause"),
    [
        (None, "CUPTI did not load.*pip install nvidia-cuda-cupti"),
        ("int cuptiGetVersion(int *v) { return !(*v = 18); }", r"version \(18\) is not supported"),
        ("int cuptiGetVersion(int *v) { return 15; }", "CUPTI could not start, most often because"),
    ],
)
def test_a_program_runs_on_without_a_usable_cupti(cardprof, compile_c, library, cause):
    path = compile_c(library, "-shared", "-fPIC", name="libcupti.so") if library else "/missing.so"
    program = compile_c(START_CUDA)
    recording = cardprof.record("--env", f"CARDPROF_CUPTI={path}", "--", program, status=7)
    assert re.search(f"used CUDA, which was not traced: .*{cause}", recording.notes())
    assert recording.rows("info")[0]["trace_losses"] == {"untraced_processes": 1}
    with pytest.raises(CardprofError, match=cause):
        bindings.Cupti({b"CARDPROF_CUPTI": str(path).encode()}, driver=13000)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ((*HOTSPOTS, *COUNTERS), "not both at once; record twice"),
        ((*HOTSPOTS, "-e", "cpu-clock,dram__bytes_read.sum"), "not both at once; record twice"),
        ((*HOTSPOTS, "--no-inject"), "works from inside the program"),
        (("--gpu-interval", "0.01"), "needs --analysis gpu-"),
        ((*COUNTERS, "--gpu-interval", "0.00001"), "at least 0.0002"),
        ((*COUNTERS, "--env", "CUDA_VISIBLE_DEVICES="), "no NVIDIA driver|finds no GPU"),
    ],
)
def test_what_cannot_work_is_refused_before_the_program_starts(cardprof, options, cause):
    assert re.search(cause, cardprof.fails("record", *options, "--", "touch", "ran", status=125))
    assert not (cardprof.folder / "ran").exists()


@pytest.mark.skipif(
    bool(ctypes.util.find_library("nvidia-ml")), reason="needs a machine without NVML"
)
def test_a_missing_nvml_is_named_with_its_fix():
    with pytest.raises(CardprofError, match=r"NVML .* was not found.*; install that part"):
        Processes(GpuSampling.Device(uuid="0" * 32), pytest.fail)


@pytest.mark.runtimes
def test_a_cubins_lines_and_inlined_calls_are_nvdisasms(tmp_path):
    (source := tmp_path / "nested.cu").write_text(NESTED)
    cubin = Cubin(ElfFile(nvcc(source, tmp_path / "nested.cubin", "-lineinfo")))
    depths = set()
    for function in (each for name, each in cubin.functions.items() if name.startswith(b"_Z")):
        command = [sass._program(), "-gi", "-c", "-fun", str(function.symbol), cubin.file.path]
        theirs, lines, is_new = {}, [], True
        for line in subprocess.check_output(command, text=True).splitlines():
            if found := re.search(r'## File "[^"]+", line (\d+)', line):
                lines, is_new = [*([] if is_new else lines), int(found[1])], False
            elif found := re.match(r"\s+/\*([0-9a-f]+)\*/", line):
                theirs[int(found[1], 16)], is_new = (lines, not is_new), True
        ours = [[frame.line for frame in chain] for chain in function.chains(list(theirs))]
        # nvdisasm gives the callers again only when the innermost line changes.
        for found, (lines, is_fresh) in zip(ours, theirs.values(), strict=True):
            assert found == lines if is_fresh else found[0] == lines[0]
        depths |= set(map(len, ours))
    assert {1, 2, 3} <= depths


def test_resolve_finds_a_cubin_that_the_recording_lacks(cardprof, known_cubin, tmp_path):
    lacking = rewritten(
        cardprof,
        "known-hotspots",
        lambda kept: gpu_captures.with_texts(kept, gpu_captures.left_out),
    )
    assert lacking.by().most_common(1)[0][0] == "conflicting"
    (folder := tmp_path / "cubins").mkdir()
    (folder / "other.cubin").write_bytes(known_cubin[:-1] + b"\1")
    lacking.resolve("--search-dir", folder)
    assert "found no room in the recording" in lacking.notes("report", "--group-by", "line")
    (folder / "renamed").write_bytes(known_cubin)
    lacking.resolve("--search-dir", folder, "--search-dir", f"source={SOURCES}")
    assert lacking.by("line").most_common(1)[0][0] == line_of("known_answers.cu", "sum += *cell")
    assert "sum += *cell" in cardprof.run("annotate", lacking.path, "conflicting").stdout


@pytest.mark.runtimes
def test_resolve_takes_lines_from_the_same_code_and_no_other(cardprof, tmp_path):
    source, folder = SOURCES / "known_answers.cu", tmp_path / "cubins"
    bare = nvcc(source, tmp_path / "bare.cubin").read_bytes()

    def without_lines(text):
        return bare if text.startswith(b"\x7fELF") else text

    known = rewritten(
        cardprof, "known-hotspots", lambda k: gpu_captures.with_texts(k, without_lines)
    )
    assert set(known.by("line")) == {None}
    folder.mkdir()
    (changed := tmp_path / "changed.cu").write_text(source.read_text().replace("sum +=", "sum *="))
    nvcc(changed, folder / "changed.cubin", "-lineinfo", f"-I{SOURCES}")
    known.resolve("--search-dir", folder)
    assert set(known.by("line", "--function", "conflicting")) == {None}
    assert known.by("line", "--function", "add").most_common(1)[0][0] == line_of(source, "c[i] =")


def test_a_cubin_is_listed_without_a_recording(cardprof, known_cubin, tmp_path):
    (path := tmp_path / "known.cubin").write_bytes(known_cubin)
    rows = cardprof.json("annotate", "--binary", path, "starved")["rows"]
    assert {row["address"] for row in rows if "FFMA" in row["instruction"]}
    assert rows[0]["line"] == line_of("known_answers.cu", "void starved")


@settings(max_examples=150)
@given(st.lists(st.tuples(st.integers(0, 400), st.integers(0, 255)), min_size=1, max_size=4))
def test_a_damaged_line_table_is_read_or_refused(known_cubin, changes):
    section = ElfFile(Path(), known_cubin).section(b".debug_line")
    content = bytearray(known_cubin)
    for at, byte in changes:
        content[section.offset + at % section.size] = byte
    with suppress(DamagedFile):
        chains = Cubin(ElfFile(Path(), bytes(content))).functions[b"add"].chains([0, 256])
        assert len(chains) == 2 and all(frame.line >= 0 for chain in chains for frame in chain)


@given(
    st.lists(st.tuples(st.integers(0, 10**9), st.integers(1, 10**6)), min_size=1, max_size=30),
    st.lists(st.tuples(st.integers(0, 10**8), st.integers(0, 10**8)), min_size=1, max_size=10),
)
def test_placing_keeps_every_sample_and_puts_it_within_a_launch(reads, launches):
    read_ns, counts = np.array(reads).T
    starts = np.cumsum([gap for gap, _ in launches])
    ends = starts + [length for _, length in launches]
    rows, pieces, chosen, times = place(read_ns, counts, starts, ends, starts % 3)
    assert np.bincount(rows, pieces).tolist() == counts.tolist() and pieces.min() > 0
    assert ((starts[chosen] <= times) & (times <= ends[chosen])).all()


@pytest.mark.parametrize("scene", ["everything-hotspots", "everything-counters"])
@pytest.mark.parametrize("seed", range(3))
def test_damaged_gpu_records_give_tables_and_no_traceback(cardprof, scene, seed):
    random = np.random.default_rng(seed)

    def damage(kept):
        for record in kept:
            part = record.gpu_readings if record.HasField("gpu_readings") else record.trace
            if part.data and record.trace.lane != Trace.TEXTS:
                data = np.frombuffer(part.data, np.uint8).copy()
                hit = random.random(len(data)) < 0.003
                data[hit] = random.integers(256, size=int(hit.sum()))
                part.data = data.tobytes()
        return kept

    damaged = rewritten(cardprof, scene, damage)
    assert damaged.rows("kernels") and "it failed with" not in damaged.notes("advise")
    damaged.rows("report", "--group-by", "task,kernel,stall,line")
    damaged.rows("kernels", "--bandwidth")
    damaged.rows("timeline", "--track", "counters")
    assert re.search("unreadable|could not be read", damaged.notes())


def test_a_log_is_read_by_the_api_that_it_names(cardprof):
    def naming(api):
        def change(kept):
            for record in kept:
                if record.HasField("trace") and not record.trace.data:
                    record.trace.api = api
            return kept

        return rewritten(cardprof, "fault", change)

    assert "had a kernel fault" in naming("cuda").notes()
    assert "had a kernel fault" not in naming("opencl").notes()


def test_an_unknown_vendors_counters_are_left_out_with_a_note(cardprof):
    def change(kept):
        next(record for record in kept if record.HasField("header")).header.gpu.vendor = "other"
        return kept

    recording = rewritten(cardprof, "known-counters", change)
    assert "its vendor is 'other', which this cardprof does not know" in recording.notes()
    assert "occupancy" not in recording.rows("kernels")[0]


@pytest.mark.parametrize("count", [120, 128, 256, 1000])
@pytest.mark.parametrize("rows", [1, 3, 40])
def test_placing_does_not_fall_in_step_with_a_loop(count, rows):
    starts, kinds = 1000 * np.arange(count), np.arange(count) % 4 == 3
    reads, counts = np.full(rows, 1000 * count), np.full(rows, 10_000)
    _, counts, launches, _ = place(reads, counts, starts, starts + 900, kinds)
    assert counts[kinds[launches]].sum() / counts.sum() == pytest.approx(0.25, abs=1 / 64)


@pytest.mark.parametrize("scene", ["pair", "sites", "training", "everything-hotspots"])
def test_samples_that_are_placed_in_many_batches_fall_where_they_do_in_one(
    cardprof, monkeypatch, scene
):
    def shares():
        path = shutil.copytree(gpu.CAPTURES / scene, cardprof.new_path())
        found = Counter()
        for row in Recording(cardprof, path).rows("report", "--group-by", "kernel,task"):
            found[row["kernel"], row["task"]] += row["samples"]
        invariants.check(path)
        return found

    whole = shares()
    monkeypatch.setattr("cardprof.results.gpu.samples._BATCH_NS", 200_000_000)
    monkeypatch.setattr("cardprof.results.gpu.samples._BATCH_ROWS", 1000)
    monkeypatch.setattr("cardprof.results.gpu.commands._BLOCK_ROWS", 100)
    batched = shares()
    assert sum(batched.values()) == sum(whole.values())
    moved = sum(abs(whole[key] - batched[key]) for key in whole | batched) / 2
    assert moved <= 0.01 * sum(whole.values())
