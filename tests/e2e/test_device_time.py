"""--event device-time: the device's time, under the stacks that caused it."""

import gzip
import json
import shutil
from collections import Counter
from functools import cache, partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cardprof.proto.pprof_pb2 import Profile
from cardprof.proto.raw_pb2 import Trace
from cardprof.results.trace.records import COMMAND
from support import gpu_captures, needs, results
from support.gpu import CAPTURES
from support.opencl import runtime
from support.processes import compile_into
from support.product import Cardprof, Recording
from support.viewer import viewing

EVENT = ("--event", "device-time")
INTEL = pytest.param("intel", marks=pytest.mark.runtimes)
LIBRARY = """
static void NAME(void (*inner)(void)) { inner(); __asm__ volatile(""); }
void (*through)(void (*)(void)) = NAME;
"""
PYTHON = """
import threading, numpy as np, pyopencl as cl
context = cl.create_some_context(interactive=False)
queue, data = cl.CommandQueue(context), cl.Buffer(context, cl.mem_flags.READ_WRITE, 256)
fill = cl.Program(context, "kernel void fill(global float *a) { a[0] = 1; }").build().fill
class Block:
    def forward(self, _):
        fill(queue, (64,), None, data).wait()
def step():
    list(map(Block().forward, range(3)))
    Block().forward(0)
step()
thread = threading.Thread(target=step)
thread.start(), thread.join()
"""


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    return Cardprof(tmp_path_factory.mktemp("device-time"))


@pytest.fixture(scope="module")
def record(host):
    """Records with hardly any samples, because naming them in a compiler takes seconds."""

    def record(*command, name="pocl", flags=()):
        variables = runtime(name, host.folder / "pocl")[1]
        return host.record("-q", "-F", 1, *flags, "--", *command, env=variables)

    return record


@pytest.fixture(scope="module")
def callers(host, record):
    """Returns the recording of opencl_callers.c on a runtime."""
    needs.opencl()
    build = partial(compile_into, host.folder)
    program = build("opencl_callers.c", "-O2", "-fomit-frame-pointer", "-lOpenCL", "-pthread")
    libraries = [
        build(LIBRARY, "-shared", "-fPIC", f"-DNAME={name}", name=f"{name}.so")
        for name in ("first", "other")
    ]
    return cache(lambda name="pocl", *flags: record(program, *libraries, name=name, flags=flags))


@pytest.fixture(scope="module")
def training(host):
    """A GPU's capture with tasks and transfers. The cardprof that made it kept no stacks."""
    return Recording(host, shutil.copytree(CAPTURES / "training", host.new_path()))


def stacks(result, *arguments):
    """Returns the number of commands for each stack, a tuple of functions."""
    counts, path = Counter(), []
    for row in result.rows("report", *EVENT, "--top-down", *arguments):
        path[row["depth"] :] = [row["function"]]
        if row["samples"]:
            counts[tuple(path)] += row["samples"]
    return counts


def endings(result, length):
    counts = Counter()
    for stack, count in stacks(result).items():
        counts[stack[-length:]] += count
    return counts


def traced_ns(result, *selection):
    tables = (result.rows("kernels", *flag, *selection) for flag in ((), ("--transfers",)))
    return sum(row["total_ns"] for rows in tables for row in rows)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["pocl", INTEL])
def test_each_launch_is_under_its_whole_stack_and_nothing_of_cardprofs(callers, name):
    result = callers(name)
    found = endings(result, 3)
    assert [found[caller, "launch", "fill"] for caller in ("often", "seldom", "in_thread")] == [
        3,
        1,
        2,
    ]
    assert endings(result, 2)["main", "clEnqueueReadBuffer"] == 1
    assert all(stack[0] == "_start" or "in_thread" in stack for stack in stacks(result))
    modules = set(result.by("module", *EVENT))
    assert modules == {"[device]", "opencl_callers", "libc.so.6", "first.so", "other.so"}
    assert "sample" not in result.invoke("report", *EVENT).stdout.split("\n\n")[1].lower()


@pytest.mark.slow
def test_an_address_means_the_library_that_was_there_at_the_launch(callers):
    result = callers()
    if len(set(result.process.stdout.split())) > 1:
        pytest.skip("the second library did not get the first one's address")
    found = endings(result, 3)
    assert [found[caller, "launch", "fill"] for caller in ("first", "other")] == [1, 2]


@pytest.mark.slow
def test_annotate_charges_each_call_with_the_time_under_it(callers):
    result = callers()
    total_ns = result.by("function", *EVENT, measure="total_period")["seldom"]
    (row,) = [row for row in result.rows("annotate", "seldom", *EVENT) if row["samples"]]
    assert (row["samples"], row["period"]) == (1, total_ns)
    assert "The line that the test looks for" in row["source"]
    assert "launches it" in result.cardprof.fails("annotate", result.path, "fill", *EVENT)


@pytest.mark.slow
def test_stacks_can_be_turned_off(callers):
    result = callers("pocl", "--no-launch-stacks")
    assert stacks(result)["[no launch stack]", "fill"] == 9
    (row,) = result.rows("why", *EVENT)
    assert row["share"] == 1 and row["reason"].startswith("turned off:")
    assert {row["name"] for row in result.rows("kernels", "--api")} >= {"clFinish"}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["pocl", INTEL])
def test_pythons_frames_stand_in_the_place_of_the_interpreters(host, record, name):
    (script := host.folder / "model.py").write_text(PYTHON)
    result = record(runtime(name, host.folder)[0], script, name=name)
    by_root = Counter()
    for stack, count in stacks(result).items():
        at = stack.index("step")
        assert stack[at + 1] == "Block.forward" and stack[-1] == "fill"
        assert not [function for function in stack if function.startswith(("_Py", "[cut"))]
        assert (stack[0] == "_start") == ("<module>" in stack)  # As in the stacks of samples.
        by_root[stack[at - 1]] += count
    assert by_root == {"<module>": 4, "Thread.run": 4}
    rows = result.rows("report", *EVENT, "--group-by", "line")
    assert {row["line"] for row in rows if row["file"] == str(script)} == {8, 10, 11, 12}
    assert [row["kernels"] for row in result.rows("kernels", "--builds", "--kernel", "fill")]
    assert result.rows("kernels", "--builds", "--kernel", "absent") == []


@pytest.mark.slow
def test_command_buffers_are_timed_and_their_kernels_counted(host, record):
    needs.opencl()
    result = record(compile_into(host.folder, "opencl_command_buffer.c", "-lOpenCL"))
    rows = {row["name"]: row for row in result.rows("kernels")}
    buffer = "[command buffer: 2 x first, second]"
    assert {name: row["count"] for name, row in rows.items()} == {
        "first": 3,
        "second": 2,
        buffer: 10,
    }
    assert 0.5 < rows[buffer]["total_ns"] / int(result.process.stdout) <= 1.001
    assert "30 kernels ran in 10 runs of OpenCL command buffers" in result.notes("kernels")
    assert endings(result, 2)["main", buffer] == 10


def test_a_result_without_stacks_has_its_kernels_under_a_mark_with_the_reason(training):
    assert {stack[:-1] for stack in stacks(training)} == {("[no launch stack]",)}
    (row,) = training.rows("why", *EVENT)
    assert row["share"] == 1 and row["reason"].startswith("not recorded:")
    assert "100.0% of the time is under [no launch stack]" in training.notes("report", *EVENT)


@settings(max_examples=8)
@given(
    st.none()
    | st.tuples(st.floats(0, 1), st.floats(0, 1)).filter(lambda p: abs(p[0] - p[1]) > 1e-6),
    st.sampled_from([(), ("--task", "forward"), ("--task", "*"), ("--process", "python*")]),
    st.sampled_from(["function", "thread", "task,kernel", "category"]),
)
def test_the_total_is_that_of_the_kernels_and_the_transfers(training, edges, filters, keys):
    if edges:
        launches = training.rows("kernels", "--instances")
        # Each edge cuts through a launch.
        chosen = (launches[round(edge * (len(launches) - 1))] for edge in edges)
        first, last = sorted(row["start_ns"] + row["duration_ns"] // 3 for row in chosen)
        filters = (*filters, "--time", f"{first / 1e9:.9f}:{(last + 100) / 1e9:.9f}")
    rows = training.rows("report", *EVENT, "--group-by", keys, *filters)
    assert sum(row["period"] for row in rows) == traced_ns(training, *filters)


def test_by_kernel_it_is_the_table_of_kernels(training):
    by_kernel = training.by("kernel", *EVENT, measure="period")
    assert by_kernel.pop(None) == sum(
        r["total_ns"] for r in training.rows("kernels", "--transfers")
    )
    expected = Counter()
    for row in training.rows("kernels"):
        expected[row["name"]] += row["total_ns"]
    assert by_kernel == expected


def test_the_exports_weigh_in_nanoseconds(training):
    total_ns, export = traced_ns(training), partial(results.export, training)
    lines = export("folded", *EVENT).read_text().splitlines()
    assert sum(int(line.rpartition(" ")[2]) for line in lines) == total_ns
    profile = Profile.FromString(gzip.decompress(export("pprof", *EVENT).read_bytes()))
    assert profile.string_table[profile.sample_type[1].unit] == "nanoseconds"
    assert sum(sample.value[1] for sample in profile.sample) == total_ns
    threads = json.loads(export("speedscope", *EVENT).read_text())["profiles"]
    assert sum(sum(each["weights"]) for each in threads) == total_ns
    assert b"[no launch stack]" in export("perfetto", *EVENT).read_bytes()
    parquet = pytest.importorskip("pyarrow.parquet")
    table = parquet.read_table(export("parquet", *EVENT) / "samples").to_pydict()
    assert sum(table["period"]) == total_ns and set(table["event"]) == {"device-time"}


def test_the_viewer_answers_for_it(training):
    with viewing(training.cardprof, training.path, "--no-browser") as viewer:
        assert "device-time" in viewer.ask("about")["events"]
        rows = viewer.ask("hotspots", event="device-time", group_by=["module"])["rows"]
        assert sum(row["period"] for row in rows) == traced_ns(training)
        assert viewer.ask("lanes", event="device-time", pixels=20) == viewer.ask("lanes", pixels=20)


def with_heavy_scaled(host, factor):
    """Returns a copy of the capture `pair` whose kernel `heavy` takes `factor` times as long."""
    path = shutil.copytree(CAPTURES / "pair", host.new_path())
    records = gpu_captures.records(path)
    parts = [r.trace for r in records if r.trace.data and r.trace.lane == Trace.COMMANDS]
    commands = np.frombuffer(b"".join(part.data for part in parts), COMMAND)
    heavy = commands["name"][np.argmax(commands["end"] - commands["start"])]
    for part in parts:
        commands = np.frombuffer(part.data, COMMAND).copy()
        added = (commands["end"] - commands["start"]) * (factor - 1) * (commands["name"] == heavy)
        commands["end"] += added.astype(np.int64)
        part.data = commands.tobytes()
    gpu_captures.write(path, records)
    return path


@pytest.mark.parametrize(("factor", "verdict"), [(1.0, "noise"), (0.95, "unsure"), (0.8, "LESS")])
def test_diff_judges_a_steady_kernel_by_its_spread_and_not_by_its_few_launches(
    host, factor, verdict
):
    before = Recording(host, with_heavy_scaled(host, 1.0))
    rows = before.rows("diff", with_heavy_scaled(host, factor), *EVENT, "--absolute")
    verdicts = {row["function"]: row["verdict"] for row in rows}
    assert verdicts.pop("heavy") == verdict and set(verdicts.values()) == {"noise"}
