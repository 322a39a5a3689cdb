"""A worker thread's launches come under the call that waited for it, as in PyTorch's backward()."""

import subprocess

import pytest

from support import gpu, needs

pytestmark = pytest.mark.runtimes


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Returns a folder with the stand-ins for CUPTI and for the engine, and their program."""
    folder = tmp_path_factory.mktemp("autograd")
    cupti, engine = folder / "libcupti.so.13", folder / "libtorch_cpu.so"
    gpu.build_stand_in(cupti, "-DLIBRARY", "-shared", "-fPIC")
    command = ["c++", needs.PROGRAMS / "autograd_stand_in.cpp", f"-I{gpu.toolkit()}/include", cupti]
    options = ("-DENGINE", "-shared", "-fPIC", "-Wl,-soname,libtorch_cpu.so")
    subprocess.run([*command, *options, "-o", engine], check=True)
    subprocess.run([*command, engine, f"-Wl,-rpath,{folder}", "-o", folder / "train"], check=True)
    return folder


def record(cardprof, folder, way, status):
    setting = f"CARDPROF_CUPTI={folder}/libcupti.so.13"
    return cardprof.record("--env", setting, "--", folder / "train", way, status=status)


def stacks(recording, *options):
    arguments = ("--format", "folded", "--event", "device-time", "-o", "-", *options)
    lines = recording.cardprof.run("export", recording.path, *arguments).stdout.splitlines()
    return [line.rpartition(" ")[0].split(";") for line in lines if not line.startswith("#")]


def test_a_workers_launch_has_the_stack_and_the_task_of_its_caller(cardprof, folder):
    recording = record(cardprof, folder, "in turn", status=7 + 42)
    launches = recording.rows("kernels", "--instances")
    assert [row["task"] for row in launches] == [None, "step", "step", None]
    assert len({row["tid"] for row in launches}) == 4
    assert recording.rows("kernels", "--task", "step")[0]["count"] == 2
    known = ("main", "first_loss", "failing_loss", "[worker thread]", "gradient", "loader")
    assert sorted([f for f in stack if f in known] for stack in stacks(recording)) == [
        ["loader"],
        ["main"],
        ["main", "failing_loss", "[worker thread]", "gradient"],
        ["main", "first_loss", "[worker thread]", "gradient"],
    ]
    assert len(stacks(recording, "--task", "step")) == 2


def test_a_worker_that_two_threads_wait_for_is_given_to_neither(cardprof, folder):
    found = stacks(record(cardprof, folder, "rivals", status=0))
    assert found and all("[one of several callers]" in s and "main" not in s for s in found)
