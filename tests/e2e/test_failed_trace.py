"""A trace that cannot be indexed does not take the samples with it."""

import shutil

import pytest

import cardprof as api
from support import needs, results
from support.product import Recording

LAUNCHES = 4 * 1000


@pytest.fixture
def program(compile_c):
    needs.opencl()
    return compile_c("opencl_launches.c", "-lOpenCL", "-pthread")


@pytest.mark.runtimes
@pytest.mark.parametrize(
    ("error", "reason"),
    [(MemoryError, "too little memory"), (KeyError, "cardprof failed to index it (KeyError")],
)
def test_the_samples_stay_and_resolve_brings_the_trace_back(
    cardprof, program, monkeypatch, error, reason
):
    whole = cardprof.record("--", program, "threads", LAUNCHES // 4)
    path = shutil.copytree(whole.path, cardprof.new_path(), ignore=shutil.ignore_patterns("index"))

    def fail(*_):
        raise error

    monkeypatch.setenv("CARDPROF_HOME", str(cardprof.home))
    monkeypatch.setattr("cardprof.results.trace.busy.exclusive", fail)
    result = api.open(path)
    report, kernels = result.report(), result.kernels()
    assert sum(row["samples"] for row in report.rows) == whole.by(measure="samples").total()
    assert not kernels.rows
    for table in (report, kernels):
        assert [note for note in table.notes if "The trace is left out" in note and reason in note]
    gate = cardprof.start("diff", whole.path, path, "--kernels", "--fail-above", 1000)
    assert gate.communicate() and gate.returncode == 1

    cardprof.run("resolve", path)
    assert Recording(cardprof, path).rows("kernels") == whole.rows("kernels") != []


def test_a_gpus_result_opens_without_its_trace(cardprof, monkeypatch):
    monkeypatch.setattr("cardprof.results.trace.busy.exclusive", lambda *_: bytes(1 << 60))
    for name in ("known-hotspots", "known-counters", "chosen"):
        notes = results.captured(cardprof, name).notes()
        assert "too little memory" in notes and "No kernel matches" not in notes
