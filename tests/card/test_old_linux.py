"""The emulated card with Linux 5.10, which puts no build ids in mappings."""

import pytest

from cardprof.results.python.codes import UNKNOWN_FRAMES
from support.card import CROSS_COMPILER
from support.guest import Guest
from support.processes import compile_into
from support.product import Cardprof, assert_three_to_one
from support.python import stacks, under

pytest_plugins = ["support.card"]
pytestmark = [pytest.mark.card, pytest.mark.timeout(1200)]

# Before Linux 5.13, the timer that asks for Python frames does not end by itself at an exec.
# QEMU hardly runs one CPU while the other is busy, so the agent needs the sleep to start it.
COMPUTES_AND_EXECUTES = """
import os, sys, time
def busy():
    start = time.thread_time()
    while time.thread_time() - start < 0.3: sum(range(10000))
time.sleep(0.5)
busy()
os.execv(sys.argv[1], sys.argv[1:])
"""


@pytest.fixture(scope="module")
def recording(bundle, tmp_path_factory):
    """Python, and then a program that has no frame pointers and that the host lacks."""
    guest = Guest(tmp_path_factory.mktemp("old-guest"), old_linux=True)
    host = Cardprof(tmp_path_factory.mktemp("old-host"))
    flags = ("-fomit-frame-pointer", "-fno-optimize-sibling-calls")
    program = compile_into(host.folder, "three_to_one.c", *flags, compiler=CROSS_COMPILER)
    try:
        guest.boot()
        host.run(*guest.installation(bundle), *guest.settings)
        command = ("python3", "-c", COMPUTES_AND_EXECUTES, guest.put(program), 600)
        program.unlink()
        # Linux's search for the period of a rate of cycles would blur so short a run.
        return host.record("--card", guest.name, "-e", "cpu-clock", "--", *command)
    finally:
        guest.shut_down()


def test_default_stacks_are_whole_and_named(recording):
    assert "Linux 5.10." in recording.notes()
    totals = recording.by("function", "--process", "three_to_one", measure="total_share")
    assert_three_to_one(totals)
    for caller in ("work", "main", "_start"):
        assert totals[caller] >= 0.99 * (totals["heavy"] + totals["light"])
    in_linux = recording.by("function", "--module", "vmlinux")
    assert in_linux and not any(name.startswith("vmlinux+") for name in in_linux)


def test_python_has_its_frames_until_it_executes_another_program(recording):
    found = stacks(recording)
    # An emulated CPU that waits for a real one misses some ticks.
    assert under(found, "_start", "<module>", "busy") > 0.7 * 0.3 * 997
    assert under(found, "<module>", "work") == under(found, UNKNOWN_FRAMES, "work") == 0
