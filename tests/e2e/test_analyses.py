"""The metrics that an analysis gives on a recording."""

import json
import re
import subprocess
from collections import Counter

import pytest

from cardprof.results.index.seal import Checksums, seal
from support import needs
from support.analyses import FAULTS


def test_a_users_analysis_gives_values_flags_and_reasons(cardprof, compile_c, tmp_path):
    (tmp_path / "faults.yaml").write_text(FAULTS)
    result = cardprof.record("--analysis", "faults.yaml", "--", compile_c("known_events.c"), 4000)
    (tmp_path / "faults.yaml").unlink()  # The result has its own copy.
    rows = {row["function"]: row for row in result.rows()}
    many, few = rows["many"], rows["few"]
    assert (many["thousands"], few["thousands"]) == pytest.approx((12, 4), abs=0.01)
    assert (many["poor"], few["poor"]) == (["thousands"], [])
    assert many["unavailable"] == {
        "ns_a_fault": "fewer than 100000 samples of time",
        "majors": "major-faults always read 0",
        "oddities": "this card has no event called no-such-event",
        "seen": "minor-faults was only counted, which serves only --group-by card",
    }
    assert all(many[name] is None for name in many["unavailable"])
    assert result.rows("report", "--group-by", "card")[0]["seen"] == pytest.approx(1, abs=0.01)
    by_thread = result.rows("report", "--group-by", "function,thread", "--function", "few")
    assert [row["thousands"] for row in by_thread if row["function"] == "few"] == [few["thousands"]]
    assert "!12.00" in cardprof.run("report", result.path).stdout
    assert "event:page-faults" in cardprof.run("report", result.path, "--format", "csv").stdout


def test_throttled_events_give_no_metric(cardprof, compile_c, tmp_path):
    """Linux cannot be made to throttle without a sysctl, so the index is told that it did."""
    (tmp_path / "faults.yaml").write_text(FAULTS)
    result = cardprof.record("--analysis", "faults.yaml", "--", compile_c("known_events.c"), 100)
    path = result.path / "index/0/summary.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"throttles": 1000}))
    seal(path.parent, Checksums())
    (row,) = result.rows("report", "--group-by", "card")
    assert row["thousands"] is None
    assert "throttled" in row["unavailable"]["thousands"]


def test_an_imports_ratios_are_those_of_perfs_period_sums(cardprof, tmp_path):
    source = needs.ROOT.parent / "shared/perf-data/perf.data.i686-3.4"
    if not source.exists():
        pytest.skip("needs ../shared/perf-data")
    command = [needs.tool("perf"), "script", "-f", "-i", source, "-F", "event,period"]
    sums = Counter()
    for period, event in re.findall(
        r"(\d+) +([\w-]+):", subprocess.check_output(command, text=True)
    ):
        sums[event] += int(period)
    assert len(sums) == 6
    result = cardprof.import_(source)
    (row,) = result.rows("report", "--group-by", "card", "--analysis", "exploration")
    assert {event: row[f"event:{event}"] for event in sums} == sums
    assert row["cpi"] == pytest.approx(sums["cycles"] / sums["instructions"])
    assert row["branch_mpki"] == pytest.approx(1000 * sums["branch-misses"] / sums["instructions"])
    assert row["unavailable"]["l1d_mpki"] == "l1d_misses was not recorded"
    (tmp_path / "own.yaml").write_text(
        "events: {misses: cache-misses, references: cache-references, branches: branches}\n"
        "metrics: {missed: misses / references, mixed: references / branches}\n"
    )
    (row,) = result.rows("report", "--group-by", "card", "--analysis", tmp_path / "own.yaml")
    assert row["missed"] == pytest.approx(sums["cache-misses"] / sums["cache-references"])
    assert row["mixed"] == pytest.approx(sums["cache-references"] / sums["branches"])
