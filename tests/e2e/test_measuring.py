"""Which launches the CUDA shim measures, on a stand-in for CUPTI that fails if it is misused."""

import json
import subprocess
import sys
from collections import Counter, defaultdict

import pytest

from support import needs

SETS, TIMED, REHEARSAL = {0, 1, 2}, -1, -2


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("ranges") / "libcuda.so.1"
    flags = ("-std=gnu2x", "-shared", "-fPIC", "-w", f"-Wl,-soname,{path.name}")
    source = needs.PROGRAMS / "range_stand_in.c"
    subprocess.run(["cc", *flags, f"-I{needs.ROOT}/agent/shims", source, "-o", path], check=True)
    return path


@pytest.fixture
def run(cardprof, library):
    """Returns the number of windows and each launch's set, once the result is seen to agree."""

    def record(pattern, *settings):
        variables = (f"CARDPROF_CUPTI={library}", "CARDPROF_GPU_SETS=0;1;2", *settings)
        flags = [word for variable in variables for word in ("--env", variable)]
        program = needs.PROGRAMS / "python/measured_launches.py"
        result = cardprof.record("-q", *flags, "--", sys.executable, program, pattern)
        windows, outcomes = json.loads(result.process.stdout)
        timed = Counter(label.split()[-1] for label, outcome in outcomes if outcome == TIMED)
        assert {row["name"]: row["count"] for row in result.rows("kernels")} == timed
        assert result.rows("info")[0]["trace_losses"] == {}
        return windows, outcomes

    return record


def sets_of(outcomes):
    found = defaultdict(set)
    for label, outcome in outcomes:
        found[label] |= {outcome} - {REHEARSAL}
    return found


def test_one_kernel_takes_a_launch_for_each_set_after_its_warm_up(run):
    _, outcomes = run("hot", "CARDPROF_GPU_LAUNCHES=2")
    assert [outcome for _, outcome in outcomes] == [TIMED, REHEARSAL, 0, 0, 1, 1, 2, 2] + [
        TIMED
    ] * 12


def test_a_kernel_that_waits_for_its_thread_is_never_measured_and_others_still_are(run):
    _, outcomes = run("listening")
    assert [outcome for _, outcome in outcomes[:10]] == [TIMED, REHEARSAL] + [TIMED] * 8
    assert sets_of(outcomes)["hot"] == {TIMED, *SETS}


def test_a_training_loop_gets_every_set_in_few_windows_and_then_only_traces(run):
    windows, outcomes = run("training")
    assert all(each == {TIMED, *SETS} for each in sets_of(outcomes).values())
    assert windows <= 6 and {outcome for _, outcome in outcomes[len(outcomes) // 2 :]} == {TIMED}


def test_only_a_chosen_kernel_is_measured(run):
    _, outcomes = run("training", "CARDPROF_GPU_KERNELS=^head7$")
    expected = [["head7", outcome] for outcome in (REHEARSAL, *sorted(SETS))]
    assert [each for each in outcomes if each[1] != TIMED] == expected


def test_a_size_that_never_repeats_is_measured_but_not_for_ever(run):
    _, outcomes = run("changing")
    assert sets_of(outcomes) == {"attention": {TIMED, *SETS}, "norm": {TIMED, *SETS}}
    assert sum(outcome != TIMED for _, outcome in outcomes) < 20


def test_threads_launch_at_once_and_no_launch_is_lost(run):
    _, outcomes = run("threads")
    assert len(outcomes) == 24000 and sum(outcome != TIMED for _, outcome in outcomes) < 12000
    assert all(each == {TIMED, *SETS} for each in sets_of(outcomes).values())
