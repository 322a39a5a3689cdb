import json
import os
import subprocess
from pathlib import Path

import pytest

from support import needs
from support.opencl import runtime

INTEL = pytest.param("intel", marks=pytest.mark.runtimes)
SHIMS = f"-I{needs.ROOT}/agent/shims"
TRANSFERS = {  # Of opencl_work.c: count, bytes and direction.
    "WriteBuffer": (3, 12288, "host to device"),
    "WriteBufferRect": (1, 128, "host to device"),
    "WriteImage": (1, 512, "host to device"),
    "ReadBuffer": (1, 2000, "device to host"),
    "ReadBufferRect": (1, 128, "device to host"),
    "ReadImage": (1, 512, "device to host"),
    "CopyBuffer": (1, 1000, "device to device"),
    "CopyBufferRect": (1, 128, "device to device"),
    "CopyImage": (1, 512, "device to device"),
    "CopyImageToBuffer": (1, 512, "device to device"),
    "CopyBufferToImage": (1, 512, "device to device"),
    "FillBuffer": (1, 400, "fill"),
    "FillImage": (1, 512, "fill"),
    "MapBuffer": (1, 512, "map"),
    "MapImage": (1, 512, "map"),
    "UnmapMemObject": (1, 512, "unmap"),
    "MigrateMemObjects": (1, 4096, "migrate"),
    "SVMMemcpy": (1, 300, "shared memory"),
    "SVMMemFill": (1, 200, "fill"),
    "SVMMap": (1, 100, "map"),
    "SVMUnmap": (1, 100, "unmap"),
}
PYOPENCL = """
import json, numpy as np, pyopencl as cl
context = cl.create_some_context(interactive=False)
queue = cl.CommandQueue(context, properties=cl.command_queue_properties.PROFILING_ENABLE)
host = np.ones(1000, np.float32)
data = cl.Buffer(context, cl.mem_flags.READ_WRITE, host.nbytes)
source = "kernel void twice(global float *a) { a[get_global_id(0)] *= 2; }"
twice = cl.Program(context, source).build().twice
cl.enqueue_copy(queue, data, host)
events = [twice(queue, host.shape, None, data) for _ in range(7)]
cl.enqueue_copy(queue, host[:250], data)
assert host[0] == 128
print(sum(event.profile.end - event.profile.start for event in events))
"""
TWO_LOADERS = """
import ctypes, _ctypes
for _ in range(2):
    loader, count = ctypes.CDLL("libOpenCL.so.1"), ctypes.c_uint()
    assert loader.clGetPlatformIDs(0, None, ctypes.byref(count)) == 0 and count.value
    _ctypes.dlclose(loader._handle)
"""
SYCL = """
import dpctl.tensor as t
a = t.ones(100000, dtype="f4")
for _ in range(5):
    a = t.add(a, a)
assert t.asnumpy(a)[0] == 32
"""


@pytest.fixture(scope="session")
def chosen(tmp_path_factory):
    """A runtime's Python and variables. PoCL's cache is shared, to save compiling."""
    cache = tmp_path_factory.mktemp("pocl")
    return lambda name="pocl": runtime(name, cache)


@pytest.fixture
def build(compile_c):
    needs.opencl()
    return lambda name, *flags: compile_c(f"opencl_{name}.c", "-lOpenCL", "-pthread", *flags)


def traced(cardprof, *arguments, **options):
    """With hardly any samples, because naming them in a compiler takes seconds."""
    return cardprof.record("-F", 1, *arguments, **options)


def by_name(result, *arguments):
    return {row["name"]: row for row in result.rows("kernels", *arguments)}


def loader_without_layers():
    needs.machine("x86_64")
    (loader,) = needs.fetched("cuda-opencl").glob("lib/*/*/nvidia/cuda_opencl/lib/libOpenCL.so.1")
    assert b"OPENCL_LAYERS" not in loader.read_bytes()
    return loader


def test_the_declared_interface_is_khronoss(compile_c):
    needs.file("/usr/include/CL/cl_layer.h")
    subprocess.run(
        compile_c("opencl_abi_check.cpp", "-std=c++17", SHIMS, compiler="c++"), check=True
    )


@pytest.mark.parametrize("name", ["pocl", INTEL])
def test_counts_bytes_and_times_are_the_programs_own(cardprof, build, chosen, name):
    result = cardprof.record("--", build("work"), env=chosen(name)[1])
    measured, kernels = json.loads(result.process.stdout), by_name(result)
    assert {name: row["count"] for name, row in kernels.items()} == {"heavy": 10, "light": 20}
    assert {name: row["total_ns"] for name, row in kernels.items()} == measured
    assert [kernels[name]["work_sizes"] for name in measured] == ["1024x1/64x1", "1024x1/auto"]
    assert "Global/local" in result.process.stderr and "compute" in result.process.stderr
    assert {
        name.removeprefix("clEnqueue"): (row["count"], row["bytes"], row["direction"])
        for name, row in by_name(result, "--transfers").items()
    } == TRANSFERS
    calls = by_name(result, "--api")
    assert calls["clSetKernelArg"]["count"] == calls["clGetEventProfilingInfo"]["count"] == 60
    assert result.rows("info")[0]["trace_losses"] == {}

    launches = result.rows("kernels", "--instances")
    times = ("enqueued_ns", "queued_ns", "submitted_ns", "start_ns", "end_ns")
    assert all([row[t] for t in times] == sorted(row[t] for t in times) for row in launches)
    light = [row for row in launches if row["name"] == "light"]
    durations = sorted(row["duration_ns"] for row in light)
    assert [kernels["light"][f"{k}_ns"] for k in ("min", "p95", "max")] == [
        durations[n] for n in (0, 18, 19)
    ]
    assert light[13]["outlier"]
    assert light[13] in result.rows("kernels", "--instances", "--frame", "light (slow)")
    frames = result.rows("timeline", "--track", "frames")
    assert [row["start_ns"] for row in frames] == [row["start_ns"] for row in launches]
    (device,) = result.rows("kernels", "--devices")
    assert device["compute_ns"] == pytest.approx(sum(measured.values()), rel=0.01)

    # The device's clock is right only if the kernels' samples fall within their launches.
    for kernel in measured:
        assert result.by("kernel", "--function", kernel)[kernel] >= 0.98
    shares = result.by("frame", "--kernel", "light")
    assert shares.keys() <= {"light", "light (slow)"} and shares["light (slow)"] > 0.5


@pytest.mark.parametrize("name", ["pocl", INTEL])
def test_pyopencl_is_traced(cardprof, chosen, name):
    python, variables = chosen(name)
    result = traced(cardprof, "--", python, "-c", PYOPENCL, env=variables)
    (row,) = result.rows("kernels")
    assert (row["name"], row["count"], row["total_ns"]) == ("twice", 7, int(result.process.stdout))
    moved = {row["direction"]: row["bytes"] for row in result.rows("kernels", "--transfers")}
    assert moved == {"host to device": 4000, "device to host": 1000}


def test_samples_fall_within_launches_in_a_time_namespace(cardprof, build, chosen):
    result = cardprof.record("--", *needs.shifted_clock(1000), build("work"), env=chosen()[1])
    assert result.rows("info")[0]["trace_losses"] == {}
    assert result.by("kernel", "--function", "heavy")["heavy"] >= 0.98


def test_a_loader_may_be_closed_and_followed_by_another(cardprof, chosen):
    needs.opencl()
    python, variables = chosen()
    result = traced(cardprof, "--", python, "-c", TWO_LOADERS + PYOPENCL, env=variables)
    assert by_name(result)["twice"]["count"] == 7


@pytest.mark.runtimes
def test_sycl_kernels_have_readable_names(cardprof, chosen):
    python, variables = chosen("intel")
    result = traced(cardprof, "--", python, "-c", SYCL, env=variables)
    counts = {row["name"]: row["count"] for row in result.rows("kernels")}
    assert [n for name, n in counts.items() if "dpctl::tensor::kernels::add::" in name] == [5]
    assert not [name for name in counts if name.startswith(("_Z", "typeinfo"))]
    assert by_name(result, "--transfers")["clEnqueueMemcpyINTEL"]["bytes"] == 400000


@pytest.mark.runtimes
def test_clpeak_runs(cardprof, chosen):
    result = traced(cardprof, "--", needs.tool("clpeak"), "--kernel-latency", env=chosen()[1])
    assert "Kernel launch latency" in result.process.stdout
    launches = sum(row["count"] for row in result.rows("kernels"))
    assert launches == by_name(result, "--api")["clEnqueueNDRangeKernel"]["count"] > 1000


@pytest.mark.parametrize("name", ["pocl", INTEL])
def test_the_program_sees_no_difference(cardprof, build, chosen, name):
    program, variables = build("observer"), chosen(name)[1]
    alone = subprocess.run(program, env=os.environ | variables, capture_output=True, text=True)
    result = traced(cardprof, "--", program, env=variables)
    assert result.process.stdout == alone.stdout and "destroyed" in alone.stdout
    assert by_name(result)["touch"]["count"] == 2
    assert "clCreateKernel with CL_INVALID_KERNEL_NAME" in result.process.stderr
    assert by_name(result, "--api")["clFinish"]["error_names"] == ["CL_INVALID_COMMAND_QUEUE"]


@pytest.mark.parametrize("name", ["pocl", INTEL])
def test_threads_share_an_out_of_order_queue(cardprof, build, chosen, name):
    result = traced(cardprof, "--", build("launches"), "threads", 2000, env=chosen(name)[1])
    launches = result.rows("kernels", "--instances")
    tids = [row["tid"] for row in launches]
    assert [tids.count(tid) for tid in set(tids)] == [2000] * 4
    assert all(row["start_ns"] >= row["enqueued_ns"] for row in launches)
    assert by_name(result, "--thread", tids[0])["empty"]["count"] == 2000


def test_queues_that_fall_idle_and_are_used_again_lose_no_launch(cardprof, build, chosen):
    result = traced(cardprof, "--", build("launches"), "queues", 100, env=chosen()[1], status=137)
    assert by_name(result)["empty"]["count"] == 4 * 3 * 100


def test_launches_before_a_crash_arrive(cardprof, build, chosen):
    result = traced(cardprof, "--", build("launches"), "crash", 100, env=chosen()[1], status=137)
    assert by_name(result)["empty"]["count"] == 100
    assert "1 command was left out, not seen to finish" in result.notes("kernels")
    assert "SIGKILL" in result.notes("kernels")


@pytest.mark.parametrize("name", ["pocl", INTEL])
def test_builds_keep_their_files_and_failures(cardprof, build, chosen, tmp_path, name):
    headers = {
        "outer.h": '#pragma once\n # include "deep/inner.inc"\n',
        "deep/inner.inc": "#define TWO 2\n",
    }
    (tmp_path / "headers/deep").mkdir(parents=True)
    for path, content in headers.items():
        (tmp_path / "headers" / path).write_text(content)
    result = traced(cardprof, "--", build("builds"), env=chosen(name)[1])
    source, binary, broken = result.rows("kernels", "--builds")
    assert (source["options"], source["kernels"], source["error"]) == ("-I headers", ["sum"], None)
    assert "*a = TWO" in Path(source["source"]).read_text()
    assert {
        include["path"]: Path(include["copy"]).read_text() for include in source["includes"]
    } == {str(tmp_path / "headers" / path): content for path, content in headers.items()}
    assert len(source["binaries"]) == (name == "intel")
    assert Path(binary["binaries"][0]).read_bytes() == (tmp_path / "program.bin").read_bytes()
    assert [row["build"] for row in result.rows("kernels", "--instances")] == [binary["build"]]
    assert broken["error"] == "CL_BUILD_PROGRAM_FAILURE" and "undeclared_name" in broken["log"]
    assert "undeclared_name" in result.notes("kernels")
    assert "undeclared_name" in result.notes("info")
    assert "undeclared_name" not in result.notes("report")  # No sample is missing because of it.


@pytest.mark.runtimes
def test_a_loader_without_layers_is_traced(cardprof, build, chosen):
    variables = chosen()[1] | {"LD_LIBRARY_PATH": str(loader_without_layers().parent)}
    result = traced(cardprof, "--", build("launches"), "each", 50, env=variables)
    assert by_name(result)["empty"]["count"] == 50
    assert "version information" not in result.process.stderr


@pytest.mark.runtimes
def test_a_programs_own_loader_is_found_or_can_be_named(cardprof, build, chosen):
    loader = loader_without_layers()
    command = ("--", build("launches", f"-Wl,-rpath,{loader.parent}"), "each", 50)
    assert by_name(traced(cardprof, *command, env=chosen()[1]))["empty"]["count"] == 50
    command = ("--", "env", *command[1:])  # Only the first program's run path is known beforehand.
    fix = f"CARDPROF_OPENCL_LOADER={loader}"
    assert f"--env {fix}" in traced(cardprof, *command, env=chosen()[1]).notes("kernels")
    assert (
        by_name(traced(cardprof, "--env", fix, *command, env=chosen()[1]))["empty"]["count"] == 50
    )


def test_an_untraced_program_gets_the_reason(cardprof, build, chosen):
    command, variables = (build("launches"), "each", 5), chosen()[1]
    result = traced(cardprof, "--no-inject", "--", *command, env=variables)
    assert "nothing was traced: --no-inject" in result.notes("kernels")
    result = traced(cardprof, "--", "env", "-u", "OPENCL_LAYERS", *command, env=variables)
    assert "did not load the shim" in result.process.stderr
    assert "not both" in cardprof.fails("kernels", result.path, "--api", "--transfers", status=2)


def test_a_process_that_cannot_see_the_shims_is_unharmed(cardprof, build, chosen):
    needs.root()
    hide = 'mount -t tmpfs none "${OPENCL_LAYERS%/*}" && exec "$0" each 5 2>&1'
    command = (needs.tool("unshare"), "--mount", "sh", "-c", hide, build("launches"))
    result = traced(cardprof, "--", *command, env=chosen()[1])
    assert result.process.stdout.strip().isdigit()
    assert "cannot see the file" in result.notes("kernels")


@pytest.mark.runtimes
def test_a_32_bit_program_sees_no_warning(cardprof, compile_c):
    needs.machine("x86_64")
    needs.file("/usr/lib32/libc.so")
    source = """#include <dlfcn.h>
    #include <stdio.h>
    int main(void) { dlopen("libOpenCL.so.1", RTLD_NOW); puts("ran"); }"""
    variables = {"LD_LIBRARY_PATH": str(loader_without_layers().parent)}
    command = ("sh", "-c", '"$0" 2>&1', compile_c(source, "-m32"))
    assert traced(cardprof, "--", *command, env=variables).process.stdout == "ran\n"
