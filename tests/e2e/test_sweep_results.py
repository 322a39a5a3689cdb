"""A sweep leaves an ordinary result, goes on after a stop, and runs on a card."""

import json
import signal

import pytest

from support.product import Recording, wait_for
from support.results import export
from support.services import Agent, Daemon
from support.sweeps import BUSY, MOODY, statuses, swept

TWO = (*BUSY, "-DWORK=4000,40000")
pytestmark = pytest.mark.slow


def assert_has_each_trial(result):
    assert set(result.by("trial")) == {1, 2}
    for trial, work in {1: "-DWORK=4000", 2: "-DWORK=40000"}.items():
        (row,) = result.rows("kernels", "--trial", trial)
        assert row["name"] == "busy" and row["count"] >= 3
        (build,) = result.rows("annotate", "busy", "--trial", trial, "--view", "builds")[:1]
        assert work in build["options"].split()
    lines = result.rows("annotate", "busy", "--trial", 2, "--view", "source")
    assert "turn < WORK" in max(lines, key=lambda row: row["samples"])["source"]


def test_every_table_works_on_a_trial(cardprof):
    rows, _ = swept(cardprof, *TWO, "-o", "r")
    result = Recording(cardprof, cardprof.folder / "r")
    assert_has_each_trial(result)
    assert result.rows("kernels", "--trials") == list(rows.values())
    rules = {row["rule"] for row in result.rows("advise", "--trial", 1)}
    assert not rules & {"wait-in-loop", "device-idle", "transfer-bound", "build-bound"}
    (row,) = result.rows("diff", result.path, "--kernels", "--trial", 1, "--after-trial", 2)
    assert row["kernel"] == "busy" and row["after_mean_ns"] > row["before_mean_ns"] > 0
    archive = Recording(cardprof, export(result, "archive"))
    assert archive.rows("kernels", "--trials") == list(rows.values())

    assert swept(cardprof, *TWO, "-o", "r")[0] == rows  # Nothing is left to do.
    assert "never overwritten" in cardprof.fails("sweep", *BUSY, "-DWORK=1", "-o", "r")


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_sweep_keeps_what_it_has_and_goes_on(cardprof, stop):
    words = (*MOODY, "-DMODE=0,8,3,1,5", "-o", "r")  # The third hangs.
    process = cardprof.start("sweep", *words, "--timeout=200", "--format=json")
    reports = cardprof.folder / "r/sweep/reports.jsonl"
    wait_for(lambda: reports.exists() and "FAILED" in reports.read_text(), 120)
    assert "still running" in cardprof.fails("sweep", *words)
    process.send_signal(stop)
    output, errors = process.communicate()
    result = Recording(cardprof, cardprof.folder / "r")
    kept = result.rows("kernels", "--trials")
    assert [(row["trial"], row["status"]) for row in kept] == [(1, "ok"), (2, "failed")]
    if stop != signal.SIGKILL:
        assert process.returncode == 130 and json.loads(output)["rows"] == kept, errors
    for command in ("report", "kernels", "advise", "info", "timeline"):
        assert not result.rows(command)

    rows, _ = swept(cardprof, *words, "--timeout=3")
    assert statuses(rows) == ["ok", "failed", "failed", "wrong", "ok"]
    assert reports.read_text().count("no_such_function") == 1
    assert {row["trial"] for row in result.rows("kernels", "--group-by", "trial")} == {1, 4, 5}


@pytest.mark.parametrize("has_daemon", [False, True])
def test_a_card_gets_the_sources_and_gives_the_same(cardprof, spawn, has_daemon):
    agent = Agent(cardprof, spawn)
    if has_daemon:
        Daemon(cardprof, spawn)
    (headers := cardprof.folder / "headers").mkdir()
    (headers / "all.h").write_text(BUSY[0].read_text())
    (cardprof.folder / "main.cl").write_text('#include "all.h"\n')
    words = ("main.cl", *TWO[1:], "-I", headers, "--card", agent.name)
    rows, _ = swept(cardprof, *words, "-o", "r")
    assert list(rows) == [1, 2] and statuses(rows) == ["ok"] * 2
    result = Recording(cardprof, cardprof.folder / "r")
    assert_has_each_trial(result)
    assert "left" not in result.notes()
    assert "needs sums" in cardprof.fails("sweep", *(w for w in words if "sums" not in str(w)))
