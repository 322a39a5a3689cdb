"""--call-graph dwarf: stacks for code without frame pointers."""

import shutil

import pytest

from support.binaries import copied, raw_digest, split_debug

NO_FRAME_POINTER = ("-O2", "-fomit-frame-pointer")


def callers(result, function):
    rows = result.rows("report", "--callers", function, "--min-share", 25)
    return [row["function"] for row in rows]


def test_stacks_pass_realigned_frames_and_signal_handlers(cardprof, compile_c):
    result = cardprof.record("--call-graph", "dwarf", "--", compile_c("deep.c", *NO_FRAME_POINTER))
    chain = callers(result, "leaf")
    assert (chain[:4], chain[-1]) == (["leaf", "middle", "outer", "main"], "_start")
    chain = callers(result, "in_handler")
    assert chain[chain.index("interrupted") + 1] == "main"


def test_cut_stacks_are_marked_and_counted(cardprof, compile_c):
    program = compile_c("deep.c", *NO_FRAME_POINTER)
    result = cardprof.record("--call-graph", "dwarf", "--", program)
    assert callers(result, "bottom")[-2:] == ["recurse", "[cut stack]"]
    (row,) = result.rows("info")
    assert row["cut_stacks"] / row["samples"] == pytest.approx(1 / 3, abs=0.05)
    assert "--stack-bytes" in result.notes("report")

    result = cardprof.record("--call-graph", "dwarf", "--stack-bytes", 32768, "--", program)
    assert callers(result, "bottom")[:23] == ["bottom", *["recurse"] * 21, "main"]


def test_better_files_improve_the_stacks(cardprof, compile_c, tmp_path):
    program = compile_c("deep.c", *NO_FRAME_POINTER)
    result = cardprof.record("--call-graph", "dwarf", "--", program)
    copied(program, tmp_path / "later/deep")
    program.unlink()
    for folder in (cardprof.home / "cache", result.path / "index", result.path / "found"):
        shutil.rmtree(folder)
    (row,) = result.rows("info")
    assert row["cut_stacks"] > 0.95 * row["samples"]
    before = raw_digest(result)
    assert "Cut stacks went from" in str(result.resolve("--search-dir", "later")["notes"])
    assert callers(result, "leaf")[:4] == ["leaf", "middle", "outer", "main"]
    assert raw_digest(result) == before


def test_debug_frame_serves_where_there_is_no_eh_frame(cardprof, compile_c, tmp_path):
    program = compile_c(
        "deep.c", *NO_FRAME_POINTER, "-fno-asynchronous-unwind-tables", "-fno-unwind-tables"
    )
    split_debug(program, tmp_path / "symbols/debug")
    result = cardprof.record("--call-graph", "dwarf", "--", program)
    result.resolve("--search-dir", "symbols")
    assert callers(result, "leaf")[:4] == ["leaf", "middle", "outer", "main"]


def test_without_call_graphs_total_equals_self(cardprof, compile_c):
    result = cardprof.record("--call-graph", "none", "--", compile_c("three_to_one.c"))
    assert all(row["share"] == row["total_share"] for row in result.rows())
    assert "no call stacks" in result.notes("report", "--top-down")
