"""Comparing results, on programs whose shares are known."""

import math

import numpy as np
import pytest

from cardprof.analysis.diff import diff_noise
from cardprof.analysis.diff.diff_names import lasting_name
from cardprof.analysis.diff.diff_noise import Share
from support import needs, opencl
from support.binaries import tool
from support.product import Cardprof

SPLIT = """#include <stdlib.h>
#include "spin.h"
#ifdef MOVED
int padding(int n) { return n * n * n; }
#endif
APART void first(double ms) { SPIN(ms); }
APART void second(double ms) { SPIN(ms); }
int main(int, char **argv) { first(5 * atof(argv[1])); second(5 * atof(argv[2])); }
"""


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """`planted` and `longer` are of another build, under another name."""
    cardprof = Cardprof(folder := tmp_path_factory.mktemp("diff"))
    (folder / "split.c").write_text(SPLIT)
    for name, *flags in (("old",), ("new", "-DMOVED")):
        tool(
            "cc",
            "-O1",
            "-g",
            f"-I{needs.PROGRAMS}",
            folder / "split.c",
            "-o",
            folder / name,
            *flags,
        )
    for name, *command in (
        ("base", "./old", 45, 55),
        ("planted", "./new", 55, 45),
        ("longer", "./new", 67.5, 82.5),
    ):
        cardprof.run("record", "-o", name, "-F", 4999, "--", *command)
    return cardprof


def marked(table, key="function"):
    return {row[key]: row for row in table["rows"] if row["significant"]}


def test_ten_points_are_found_across_builds(runs):
    table = runs.json("diff", "base", "planted")
    rows = marked(table)
    assert {name: row["verdict"] for name, row in rows.items()} == {
        "first": "MORE",
        "second": "LESS",
    }
    assert rows["first"]["change"] == pytest.approx(0.10, abs=0.02)
    assert rows["first"]["relative_change"] == pytest.approx(10 / 45, abs=0.05)
    assert "old is compared with new." in table["notes"]
    reported = {row["function"]: row for row in runs.json("report", "base")["rows"]}
    assert rows["first"]["before_samples"] == reported["first"]["samples"]
    assert rows["first"]["before_share"] == pytest.approx(reported["first"]["share"])


def test_processes_and_lines_match_whatever_their_ids(runs):
    table = runs.json("diff", "base", "planted", "--group-by", "card,process,thread,line")
    assert {
        (row["process"], row["file"], row["line"]) for row in marked(table, "line").values()
    } == {
        ("new", "split.c", 6),
        ("new", "split.c", 7),
    }


def test_an_even_slowdown_shows_in_amounts_and_not_in_shares(runs):
    assert not marked(runs.json("diff", "base", "longer"))
    rows = marked(runs.json("diff", "base", "longer", "--absolute"))
    assert rows["first"]["relative_change"] == pytest.approx(0.5, abs=0.1)
    assert rows["second"]["change"] == pytest.approx(137.5e6, rel=0.2)


def test_fail_above_gates_growth_and_still_prints(runs):
    done = runs.run("diff", "base", "planted", "--fail-above", "5%", status=1)
    assert done.stderr == "cardprof: 1 row grew by more than 5%\n"
    assert "MORE" in done.stdout
    runs.run("diff", "base", "planted", "--fail-above", 15)
    runs.run("diff", "base", "planted", "--fail-above", 5, "--noise", 20)
    runs.run("diff", "base", "longer", "--absolute", "--fail-above", 30, status=1)
    runs.run("diff", "longer", "base", "--absolute", "--fail-above", 30, "--function", "first")
    assert "percentage" in runs.fails("diff", "base", "base", "--fail-above", "nan", status=2)


def test_unnamed_code_is_matched_by_offset_only_within_one_build(runs):
    for name in ("old", "new"):
        tool("strip", runs.folder / name, "-o", runs.folder / "stripped")
        words = ("record", "-o", f"{name}-stripped", "--", "./stripped", 10, 10)
        runs.run(*words, env={"CARDPROF_HOME": str(runs.folder / "other-home")})

    def names(after):
        env = {"CARDPROF_HOME": str(runs.folder / "other-home")}
        rows = runs.json("diff", "old-stripped", after, "--module", "stripped", env=env)["rows"]
        return {row["function"].partition("0x")[0] for row in rows}

    assert names("old-stripped") == {"stripped+"}
    assert names("new-stripped") == {"(unnamed)"}


def test_what_cannot_be_compared_is_refused(runs):
    runs.run("record", "-o", "faults", "-e", "page-faults", "--", "true")
    message = runs.fails("diff", "base", "faults")
    assert "page-faults in faults" in message and "measure different things" in message
    assert "No function matches absent" in runs.fails(
        "diff", "base", "base", "--function", "absent"
    )
    assert "no launches" in runs.fails("diff", "base", "base", "--kernels")


def test_kernels_are_compared_by_their_launches(cardprof, compile_c, tmp_path):
    needs.opencl()
    _, env = opencl.runtime("pocl", tmp_path / "pocl")
    source = (needs.PROGRAMS / "opencl_work.c").read_text()
    for name, rounds in (("before", "2000"), ("after", "12000")):
        changed = source.replace("heavy, data, 10000", f"heavy, data, {rounds}")
        program = compile_c(changed.replace("i < 10;", "i < 25;"), "-lOpenCL", name=f"{name}.bin")
        cardprof.run("record", "-o", name, "--", program, env=env)
    rows = {
        row["kernel"]: row for row in cardprof.json("diff", "before", "after", "--kernels")["rows"]
    }
    assert (rows["heavy"]["verdict"], rows["heavy"]["after_count"]) == ("MORE", 25)
    assert 1.5 < rows["heavy"]["relative_change"] < 15
    assert not rows["light"]["significant"]  # One of its launches is 300 times the others.


@pytest.mark.parametrize("counts", [(50, 50), (100, 100_000), (2000, 3000), (10**6, 10**6)])
def test_chance_alone_marks_one_table_in_a_hundred_at_most(counts):
    random, alarms = np.random.default_rng(1), 0
    shares = (weights := 1 / np.arange(1, 41) ** 2) / weights.sum()
    reach = diff_noise.deviations(len(shares))
    for _ in range(300):
        drawn = [random.multinomial(count, shares) / count for count in counts]
        alarms += any(
            abs(b - a) > diff_noise.of_shares(Share(a, counts[0]), Share(b, counts[1]), reach)
            for a, b in zip(*drawn, strict=True)
        )
    assert alarms <= 6


def test_few_launches_widen_the_noise_as_students_t_does():
    for count, tabled in ((3, 9.925), (6, 4.032), (31, 2.750)):  # Two-sided, at 1%.
        noise = diff_noise.of_means((math.sqrt(count), 0), (count, count), diff_noise.deviations(1))
        assert tabled * 0.97 <= noise <= tabled * 1.3


@pytest.mark.parametrize(
    ("name", "lasting"),
    [
        ("sort.constprop.0.isra.12", "sort"),
        ("sort.llvm.8812345", "sort"),
        ("sort(int) (.part.0.cold)", "sort(int)"),
        ("JS:*sort /app/a.js:1:14", "JS:sort /app/a.js:1:14"),
        ("main.partition", "main.partition"),
        ("log(char const*, ...)", "log(char const*, ...)"),
        (".cold", ".cold"),
    ],
)
def test_a_compilers_passing_marks_are_dropped(name, lasting):
    assert lasting_name(name) == lasting
