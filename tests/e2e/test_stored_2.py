"""Results of format 2 must open for good. Never change what is in stored/2.

- `result` is of a Python script that computes in `heavy`, sleeps in `rest`, and then becomes
  `stacks deep tableless interrupted` from programs/. It was recorded with --waits.
- `job` has two ranks of programs/three_to_one.c, and `store` has two windows of it.
- `launch` saved a launch of `scale`, which doubles 64 floats.
- `sweep` has the verdicts on two trials of such a kernel, of which the second is wrong.
"""

import shutil

import pytest

from support import needs
from support.product import Recording, assert_three_to_one


@pytest.fixture
def stored(cardprof, tmp_path):
    folder = needs.ROOT / "tests/stored/2"
    return lambda name: Recording(cardprof, shutil.copytree(folder / name, tmp_path / name))


def test_sparse_stacks_python_frames_and_waits_open_without_the_binaries(stored):
    result = stored("result")
    row = result.rows("info")[0]
    assert (row["call_graph"], row["lost"]) == ("sparse", 0)
    totals = result.by(measure="total_share")
    assert totals["_start"] > 0.95
    assert min(totals[name] for name in ("heavy", "deep", "tableless", "interrupted")) > 0.1
    assert result.by("function", "--event", "wall-time", measure="total_share")["rest"] > 0.03


def test_a_job_has_its_ranks(stored):
    job = stored("job")
    assert job.by("rank").keys() == {0, 1}
    assert_three_to_one(job.by())


def test_a_store_answers_a_query_by_label(stored, cardprof):
    path = cardprof.new_path()
    cardprof.run("query", stored("store").path, "--label", "build=1", "-o", path)
    assert_three_to_one(Recording(cardprof, path).by())


def test_a_sweep_has_its_verdicts(stored):
    rows = stored("sweep").rows("kernels", "--trials")
    assert [(row["defines"], row["status"]) for row in rows] == [
        ({"WRONG": "0"}, "ok"),
        ({"WRONG": "1"}, "wrong"),
    ]


def test_a_launch_has_its_stack_and_its_allocation(stored):
    launch = stored("launch")
    (row,) = launch.rows("kernels", "--group-by", "kernel,function")
    assert (row["name"], row["count"], row["function"]) == ("scale", 1, "main")
    assert [row["bytes"] for row in launch.rows("kernels", "--memory")] == [256]


@pytest.mark.runtimes
def test_a_saved_launch_runs_again_and_gives_its_output(stored, cardprof):
    needs.opencl()
    (row,) = cardprof.json("sweep", stored("launch").path, "scale")["rows"]
    assert row["status"] == "ok" and row["checked_against"]
