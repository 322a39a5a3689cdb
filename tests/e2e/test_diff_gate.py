"""`diff --fail-above` passes only if both runs are whole."""

import signal

import pytest

import cardprof as api
from cardprof.queries.answer import answer
from cardprof.queries.diff import Diff, KernelDiff
from cardprof.results.result import Result
from support import results

DURATION = {"stopped_by": "--duration", "signal": signal.SIGTERM}


@pytest.fixture
def gate(tmp_path, monkeypatch):
    """Compares two copies of one capture, changed as given, and returns the failure or ""."""
    monkeypatch.setenv("CARDPROF_HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)

    def gate(before, after, **flags):
        sides = [
            api.open(results.altered(tmp_path / n, **c)) for n, c in (("a", before), ("b", after))
        ]
        sides[0].diff(sides[1], **flags)  # Without the gate, it only has notes.
        try:
            sides[0].diff(sides[1], fail_above=5, **flags)
        except api.CardprofError as error:
            assert error.table.rows
            return str(error)
        return ""

    return gate


@pytest.mark.parametrize("kernels", [False, True])
@pytest.mark.parametrize(
    ("before", "after", "words"),
    [
        ({}, {"signal": signal.SIGABRT}, "/b cannot pass --fail-above: the program was killed"),
        ({"exit_code": 3}, {}, "/a cannot pass --fail-above: the program exited with status 3"),
        ({}, {"cut_short": "the link broke"}, "cut short (the link broke)"),
        ({}, DURATION, "/a ran to its end, but"),
        (DURATION, DURATION | {"stopped_by": "Ctrl-C"}, "/b was ended by Ctrl-C"),
        (DURATION, DURATION | {"signal": signal.SIGSEGV}, "killed by signal 11 (SIGSEGV)"),
    ],
)
def test_a_run_that_is_not_whole_fails(gate, before, after, words, kernels):
    assert words in gate(before, after, kernels=kernels)


@pytest.mark.parametrize(
    ("before", "after", "flags"),
    [
        ({}, {}, {}),
        (DURATION, {"stopped_by": "--duration", "exit_code": 143}, {"absolute": True}),
        ({}, {"lost": 10}, {}),
        ({}, {"dropped": 500}, {}),
        ({}, {"lost": 50_000}, {"kernels": True}),
    ],
)
def test_a_planned_stop_or_a_loss_that_hides_nothing_passes(gate, before, after, flags):
    assert gate(before, after, **flags) == ""


@pytest.mark.parametrize(
    ("after", "flags"), [({"lost": 50_000}, {}), ({"dropped": 500}, {"kernels": True})]
)
def test_a_large_loss_of_what_is_compared_fails(gate, after, flags):
    assert "could hide a change" in gate({}, after, **flags)


@pytest.mark.parametrize("share", [0.02, 0.03])
def test_a_run_that_linux_often_throttled_fails(tmp_path, share):
    with Result(results.altered(tmp_path / "r"), tmp_path / "cache") as result:
        summary = result.cards[0].index.summary
        summary.throttles = round(share * summary.samples)
        table = answer(result, Diff(after=result, fail_above=5))
    assert ("throttled" in "".join(table.failures)) == (share > 0.025)


def test_amounts_of_runs_that_were_stopped_after_different_times_fail(gate):
    assert "different times" in gate(DURATION | {"longer_ns": 10**10}, DURATION, absolute=True)


@pytest.mark.parametrize("ending", [{}, DURATION])
def test_unfinished_launches_fail_unless_a_stop_interrupted_them(tmp_path, ending):
    with Result(results.altered(tmp_path / "r", **ending), tmp_path / "cache") as result:
        result.cards[0].index.summary.trace_losses["unfinished"] = 50
        table = answer(result, KernelDiff(after=result, fail_above=5))
    assert bool(table.failures) == (not ending)


def test_a_card_without_data_fails(gate):
    assert "nothing was recorded (it did not answer)" in gate(
        {}, {"silent_card": "it did not answer"}
    )


def test_a_program_that_crashes_early_does_not_pass_as_faster(cardprof, compile_c):
    program = compile_c(
        """#include <stdlib.h>
        #include "spin.h"
        int main(int count, char **) { SPIN(50); if (count > 1) abort(); SPIN(100); }"""
    )
    good = cardprof.record("-q", "--", program)
    crashed = cardprof.record("-q", "--", program, "crash", status=128 + signal.SIGABRT)
    message = cardprof.fails("diff", good.path, crashed.path, "--absolute", "--fail-above", "5%")
    assert "killed by signal 6 (SIGABRT)" in message


def test_a_server_whose_client_fails_early_does_not_pass_as_faster(cardprof, compile_c, spawn):
    server = spawn([compile_c("three_to_one.c"), "100000"])
    good, bad = (
        cardprof.record("--pid", server.pid, "--while", "--", "sh", "-c", client, status=status)
        for client, status in (("sleep 0.6", 0), ("sleep 0.2; exit 3", 3))
    )
    cardprof.run("diff", good.path, good.path, "--absolute", "--fail-above", 5)
    message = cardprof.fails("diff", good.path, bad.path, "--fail-above", 90)
    assert "the host's command exited with 3" in message
    assert "The host's command exited with status 3." in bad.notes("report")
