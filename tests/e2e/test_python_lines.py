"""Tables of a Python program lead to the lines that the user wrote."""

import sys

import pytest

from support.product import Cardprof

pytestmark = pytest.mark.slow

# Nearly all of its time is spent in the standard library or in the interpreter.
PROGRAM = """\
import difflib, json, time
def round_trip():
    end = time.thread_time() + 0.6
    while time.thread_time() < end: json.loads(json.dumps(list(range(20000))))
def compare():
    end = time.thread_time() + 0.2
    while time.thread_time() < end: list(difflib.ndiff("abcdef" * 9, "abdcfe" * 9))
round_trip()
compare()
"""


@pytest.fixture(scope="module")
def script(tmp_path_factory):
    path = tmp_path_factory.mktemp("lines") / "work.py"
    path.write_text(PROGRAM)
    return path


@pytest.fixture(scope="module")
def result(script):
    return Cardprof(script.parent).record("--", sys.executable, script)


def test_time_in_libraries_goes_to_the_line_that_called_them(result, script):
    for event in ((), ("--event", "wall-time")):
        rows = result.rows("report", "--group-by", "user_line", *event)
        places = [(row["user_function"], row["user_file"], row["user_line"]) for row in rows]
        assert places[:2] == [("round_trip", str(script), 4), ("compare", str(script), 7)]
        assert sum(row["share"] for row in rows) == pytest.approx(1)
    first, second, *_ = result.rows("report", "--group-by", "user_line")
    assert first["period"] / (first["period"] + second["period"]) == pytest.approx(0.75, abs=0.04)


def test_a_package_is_not_the_users_code_where_its_callers_are_unknown(cardprof, tmp_path):
    """Only the inner frames of a very deep stack are kept."""
    (folder := tmp_path / "site-packages").mkdir()
    (folder / "deep.py").write_text(
        "import time\n"
        "def descend(depth):\n"
        "    if depth: return descend(depth - 1)\n"
        "    while time.thread_time() < 1: sum(range(20000))\n"
    )
    (script := tmp_path / "work.py").write_text("import deep; deep.descend(700)")
    result = cardprof.record("--", sys.executable, script, env={"PYTHONPATH": str(folder)})
    assert result.by("function")["descend"] > 0.5
    rows = result.rows("report", "--group-by", "user_line", "--function", "descend")
    assert rows[0]["user_function"] == "[no user code]"
    assert {row["user_file"] for row in rows} <= {None, str(script)}


def test_time_in_the_interpreter_is_the_python_functions_own(result):
    rows = result.rows("report", "--top", 0)
    under = next(row["total_share"] for row in rows if row["function"] == "compare")
    in_difflib = sum(row["share"] for row in rows if row["module"] == "difflib.py")
    assert in_difflib > 0.7 * under  # The rest is in libc and in Linux.


def test_choosing_a_function_by_its_module_keeps_the_time_of_its_callees(result):
    def by_line(*options):
        return {
            row["line"]: row["samples"] for row in result.rows("annotate", "round_trip", *options)
        }

    chosen = by_line("--module", "work.py")
    assert chosen[4] > 500 and chosen == by_line()


def test_diff_does_not_pair_unrelated_python_files(result, script):
    other = result.cardprof.record("--", sys.executable, "-c", "import asyncio, email.parser")
    printed = result.cardprof.run("diff", result.path, other.path).stdout
    assert "work.py" in printed and "is compared with" not in printed
