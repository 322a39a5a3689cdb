"""Launches and waits have their Python frames on the oldest and the newest CPython too."""

import subprocess

import pytest

from support import needs, python
from support.opencl import runtime
from support.processes import compile_into
from support.product import Cardprof
from support.python import PROGRAMS, stacks, under

pytestmark = pytest.mark.slow
WAITING = needs.PROGRAMS / "waiting_threads.py"
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}


@pytest.fixture(scope="module", params=python.OLDEST_AND_NEWEST)
def launches(request, tmp_path_factory):
    needs.opencl()
    folder = tmp_path_factory.mktemp("launches")
    library = compile_into(folder, "python/launches.c", "-shared", "-fPIC", "-lOpenCL")
    command = (python.interpreter(request.param), PROGRAMS / "launches.py", library)
    variables = runtime("pocl", folder / "cache")[1]
    return Cardprof(folder).record("-F", 200, "--", *command, env=variables)


def test_launches_have_their_python_frames_in_a_forked_child_too(launches):
    found = stacks(launches, "--event", "device-time")
    in_child, in_parent = (
        under(found, "<module>", caller, "upload", "ffi_call")
        for caller in ("in_child", "beside_hog")
    )
    assert in_child > 0 and in_parent > 0
    assert in_child + in_parent == found.total()


def assert_read_from_outside(cardprof, pid):
    result = cardprof.record("--waits", "--pid", pid, "--duration", 0.7)
    found = stacks(result, "--event", "wall-time")
    for function in ("napping", "locked_out", "computing"):
        assert 0.7 < under(found, "Thread.run", function) / (found.total() / 4) <= 1.001, function


@pytest.mark.parametrize("version", python.OLDEST_AND_NEWEST)
def test_a_process_that_was_not_prepared_is_read_from_outside(cardprof, spawn, version):
    process = spawn([python.interpreter(version), WAITING], **PIPES)
    process.stdout.readline()
    assert_read_from_outside(cardprof, process.pid)
