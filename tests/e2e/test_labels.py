"""A label of a process is a key and a filter in every table and export."""

import gzip
import json

import duckdb
import pytest

import cardprof
from support import needs
from support.processes import compile_into
from support.product import Cardprof
from support.results import export

pytestmark = pytest.mark.slow

# Rank 0's program is its shell's child. The last program belongs to no rank.
JOB = """PMI_SIZE=2 PMI_RANK=0 sh -c '"$0" each 3; :' "$0"
PMI_SIZE=2 PMI_RANK=1 "$0" each 5; "$0" each 9"""


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    needs.opencl()
    folder = tmp_path_factory.mktemp("labels")
    program = compile_into(folder, "opencl_launches.c", "-lOpenCL", "-pthread")
    return Cardprof(folder).record("-F", 200, "--", "sh", "-c", JOB, program)


def test_launches_have_their_rank(job):
    rows = job.rows("kernels", "--group-by", "rank")
    assert {row["rank"]: row["count"] for row in rows} == {0: 3, 1: 5, None: 9}
    assert [row["rank"] for row in job.rows("kernels", "--instances", "--rank", 1)] == [1] * 5
    assert sum(row["count"] for row in job.rows("kernels", "--rank", "*")) == 8


@pytest.mark.parametrize("event", ["cpu-clock", "device-time", "device-idle", "wall-time"])
def test_a_filter_selects_what_the_key_groups(job, event):
    by_rank = job.by("rank", "--event", event, measure="period")
    assert by_rank.keys() == {0, 1, None}
    for rank in (0, 1):
        assert job.by("rank", "--event", event, "--rank", rank, measure="period") == {
            rank: by_rank[rank]
        }


def test_utilisation_and_the_api_take_the_filter(job):
    (pid,) = {row["pid"] for row in job.rows("report", "--group-by", "process", "--rank", 1)}
    assert {row["pid"] for row in job.rows("timeline", "--view", "threads", "--rank", 1)} == {pid}
    assert [row["rank"] for row in cardprof.open(job.path).report("rank", rank=1).rows] == [1]
    assert "No rank matches 7. Try 0, 1." in job.notes("report", "--rank", 7)


def test_exports_carry_the_label(job):
    files = f"{export(job, 'parquet')}/commands/*/*/*.parquet"
    counts = duckdb.sql(f"SELECT rank, count(*) FROM '{files}' WHERE name = 'empty' GROUP BY rank")
    assert dict(counts.fetchall()) == {0: 3, 1: 5, None: 9}
    assert b"\x04rank" in gzip.decompress(export(job, "pprof").read_bytes())
    assert b"(rank 1)" in export(job, "perfetto").read_bytes()
    profiles = json.loads(export(job, "speedscope", "--rank", 1).read_text())["profiles"]
    assert profiles and all("(rank 1)" in profile["name"] for profile in profiles)
