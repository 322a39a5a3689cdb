"""`report --group-by user_line` charges time to the lines that the user wrote."""

import sys

import pytest

# All of its time is spent in the standard library or in the interpreter.
PROGRAM = """\
import difflib, json, time
def parse():
    end = time.thread_time() + 0.6
    while time.thread_time() < end: json.loads(json.dumps(list(range(20000))))
def compare():
    end = time.thread_time() + 0.2
    while time.thread_time() < end: list(difflib.ndiff("abcdef" * 9, "abdcfe" * 9))
parse()
compare()
"""


@pytest.mark.slow
def test_time_in_libraries_goes_to_the_line_that_called_them(cardprof, tmp_path):
    script = tmp_path / "work.py"
    script.write_text(PROGRAM)
    result = cardprof.record("--", sys.executable, script)
    for event in ((), ("--event", "wall-time")):
        rows = result.rows("report", "--group-by", "user_line", *event)
        places = [(row["user_function"], row["user_file"], row["user_line"]) for row in rows]
        assert places[:2] == [("parse", str(script), 4), ("compare", str(script), 7)]
        assert sum(row["share"] for row in rows) == pytest.approx(1)
    first, second, *_ = result.rows("report", "--group-by", "user_line")
    assert first["period"] / (first["period"] + second["period"]) == pytest.approx(0.75, abs=0.04)
