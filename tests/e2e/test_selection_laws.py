"""The laws of `support.invariants` hold for real captures, under seeded windows and filters."""

import shutil

import pytest

from cardprof.analysis.select.window import Window
from support import gpu, invariants, needs, results
from support.binaries import tool
from support.product import Cardprof

CAPTURES = ("everything-counters", "known-counters", "opencl", "pair", "training", "workers")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("CARDPROF_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("DEBUGINFOD_URLS", "")


@pytest.mark.parametrize("name", CAPTURES)
def test_a_gpus_captures_obey_the_laws(name, tmp_path):
    invariants.check(shutil.copytree(gpu.CAPTURES / name, tmp_path / name), range(2))


@pytest.mark.slow
def test_several_processes_threads_builds_and_cards_obey_the_laws(tmp_path):
    needs.opencl()
    for name in ("launches", "work", "variants"):
        source = needs.PROGRAMS / f"opencl_{name}.c"
        tool("cc", "-g", source, "-lOpenCL", "-pthread", "-o", tmp_path / name)
    script = "./launches threads 200 & ./work & ./variants -DWORK=20000 -DWORK=60000; wait"
    recording = Cardprof(tmp_path).record("--", "sh", "-c", script)
    invariants.check(recording.path, range(3))
    invariants.check(results.on_two_cards(recording).path, range(1))


def test_the_laws_notice_sums_that_are_not_clipped(tmp_path, monkeypatch):
    monkeypatch.setattr(Window, "inside_ns", lambda _, starts, ends: ends - starts)
    with pytest.raises(AssertionError):
        invariants.check(shutil.copytree(gpu.CAPTURES / "pair", tmp_path / "pair"))
