"""The default call graph: whole stacks, with no invented caller and none of the program's data."""

import os
import shutil
import struct
from statistics import median

import pytest

from cardprof.common import chunks
from cardprof.common.perf_records import records_in
from cardprof.proto.raw_pb2 import Chunk
from cardprof.symbols.model import CUT_STACK
from support import needs, results
from support.binaries import tool
from support.processes import compile_into
from support.product import Cardprof, Recording, assert_three_to_one
from support.stacks import KINDS, OPTIMISED, assert_whole_and_right, cut_share, having, stacks_of
from support.users import public_folder, unprivileged

SECRET = "swordfish-Secret"
FRAME_POINTERS = ("-O2", "-fno-omit-frame-pointer", "-momit-leaf-frame-pointer", "-pthread")


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    """It is linked to low addresses, where the filter has the most to tell apart."""
    return compile_into(tmp_path_factory.mktemp("program"), "stacks.c", *OPTIMISED, "-no-pie")


@pytest.fixture(scope="module")
def result(tmp_path_factory, program):
    return Cardprof(tmp_path_factory.mktemp("sparse")).record("--", program, *KINDS)


def stored_bytes(result):
    with (result.path / "raw/0.chunks").open("rb") as file:
        return b"".join(chunks.unpack(chunk) for chunk, _ in chunks.read_frames(file))


def test_stacks_are_whole_without_frame_pointers(result):
    assert_whole_and_right(stacks_of(result))
    assert_three_to_one(
        result.by(measure="total_share"), "first", "second", least=0.25, within=0.08
    )
    (row,) = result.rows("info")
    assert (row["call_graph"], row["lost"] or 0) == ("sparse", 0)


@pytest.mark.slow
def test_stacks_outlive_the_index_and_the_binaries(cardprof, compile_c, tmp_path):
    program = compile_c("stacks.c", *OPTIMISED)
    result = cardprof.record("--", program, "tableless", "deep")
    before = stacks_of(result)
    assert cut_share(before) < 0.02
    program.unlink()
    for folder in (cardprof.home / "cache", result.path / "index"):
        shutil.rmtree(folder)
    assert stacks_of(result) == before
    assert stacks_of(Recording(cardprof, results.export(result, "archive"))) == before


@pytest.mark.parametrize(
    ("call_graph", "is_stored"),
    [
        ("sparse", False),
        pytest.param("fp", False, marks=pytest.mark.slow),
        pytest.param("dwarf", True, marks=pytest.mark.slow),
    ],
)
def test_only_dwarf_stores_the_programs_data(cardprof, program, call_graph, is_stored):
    arguments = ("--call-graph", call_graph, "--", program, "secretive")
    result = cardprof.record(*arguments, env={"SECRET": SECRET})
    assert result.by(measure="samples")["secretive"] > 50
    stored = stored_bytes(result)
    for part in (SECRET[:6], SECRET[8:14]):  # A kept word has six bytes of its value.
        assert (part.encode() in stored) == is_stored
    symbols = {line.split()[0]: line.split() for line in tool("nm", "-P", program).splitlines()}
    number = struct.pack("<Q", int(symbols["bare"][2], 16) + 1)[:6]
    # The last samples may be filtered after the program has ended, when its file is out of reach.
    assert (stored.count(number) > result.by(measure="samples")["secretive"]) == is_stored


def test_a_large_environment_is_not_stored_with_each_sample(cardprof, program):
    variables = {f"V{number}": "" for number in range(1000)}
    result = cardprof.record("--", program, "secretive", env=variables | {"SECRET": SECRET})
    assert {stack[0] for stack in having(stacks_of(result), "secretive")} == {"_start"}
    with (result.path / "raw/0.chunks").open("rb") as file:
        stored = [chunk for chunk, _ in chunks.read_frames(file) if chunk.source == Chunk.SAMPLES]
    sizes = [len(record) for chunk in stored for record in records_in(chunks.unpack(chunk))]
    assert median(sizes[-50:]) < 8 * len(variables)


@pytest.mark.slow
def test_thousands_of_small_frames_are_whole_and_can_be_shown(cardprof, program):
    result = cardprof.record("--", program, "many")
    stacks = having(stacks_of(result), "bottom")
    assert {(stack[0], stack.count("small")) for stack in stacks} == {("_start", 2501)}
    for view in (("--top-down",), ("--callers", "bottom")):
        assert "main" in [row["function"] for row in result.rows("report", *view)]
    for form in ("pprof", "speedscope", "perfetto", "html"):
        assert results.export(result, form).stat().st_size


@pytest.mark.slow
def test_what_cannot_be_known_is_marked(cardprof, program):
    stacks = stacks_of(cardprof.record("--", program, "too_deep", "unannounced"))
    assert {stack[:2] for stack in having(stacks, "bottom")} == {(CUT_STACK, "recurse")}
    in_copy = [s for s in stacks if any(name.startswith("[Dynamic]") for name in s)]
    assert in_copy
    for stack in in_copy:  # The frame pointer leads past both of its callers.
        assert stack[stack.index("main") + 1] == CUT_STACK


@pytest.mark.slow
def test_frame_pointers_lead_on_where_the_copy_ends(cardprof, compile_c):
    stacks = stacks_of(cardprof.record("--", compile_c("stacks.c", *FRAME_POINTERS), "too_deep"))
    for stack in having(stacks, "bottom"):
        assert (stack.count("recurse"), CUT_STACK in stack) == (101, False)
    assert having(stacks, "bottom").total() > 0.8 * stacks.total()


@pytest.mark.slow
def test_frame_pointers_mark_a_skipped_caller_and_invent_none(cardprof, compile_c):
    needs.machine("x86_64")
    program = compile_c("stacks.c", *FRAME_POINTERS)
    stacks = stacks_of(cardprof.record("--call-graph", "fp", "--", program, "leaves", "misleading"))
    assert {s[s.index("leaf") - 2 :][:2] for s in having(stacks, "leaf")} == {("leaves", CUT_STACK)}
    assert cut_share(having(stacks, "misleading")) > 0.9
    assert not having(stacks, "never_called")
    stacks = stacks_of(cardprof.record("--call-graph", "fp", "--", program, "deep", "threaded"))
    assert cut_share(stacks) < 0.1


@pytest.mark.slow
def test_a_process_that_was_already_running_has_whole_stacks(cardprof, program, spawn):
    process = spawn([program, "forever"])
    result = cardprof.record("--pid", process.pid, "--duration", 0.5)
    totals = result.by(measure="total_share")
    assert totals["deep"] > 0.97


@pytest.mark.slow
def test_an_ordinary_user_gets_whole_stacks_and_loses_none(program):
    with public_folder() as folder:
        copy = shutil.copy(program, folder)
        result = unprivileged(folder).record("--", copy, "deep", "threaded", "forked")
        (row,) = result.rows("info")
        assert (row["call_graph"], row["lost"] or 0) == ("sparse", 0)
        assert row["cut_stacks"] <= 0.01 * row["samples"]


@pytest.mark.slow
def test_a_rate_too_high_for_copies_follows_frame_pointers_and_says_so(cardprof, compile_c):
    events = ("-e", "cpu-clock", "-e", "page-faults/period=1/")
    result = cardprof.record(*events, "--", compile_c("stacks.c", *FRAME_POINTERS), "deep")
    assert "The stacks of page-faults" in result.notes()
    assert "The stacks of cpu-clock" not in result.notes()
    assert result.by(measure="total_share")["_start"] > 0.97
    assert " cut, " in result.notes("report", "--event", result.rows("info")[1]["event"])
    faults = result.rows("info")[1]
    assert (faults["lost"] or 0, faults["samples"] > 40 * 1000 // os.sysconf("SC_PAGESIZE")) == (
        0,
        True,
    )


@pytest.mark.runtimes
def test_a_stripped_go_program_has_whole_stacks(cardprof, tmp_path):
    go = needs.fetched("go") / "bin/go"
    (tmp_path / "main.go").write_text(
        "package main\n"
        "//go:noinline\nfunc leaf(n int) (s int) { for i := 0; i < n; i++ { s ^= i }; return }\n"
        "//go:noinline\nfunc caller() int { return leaf(500000000) + 1 }\n"
        "func main() { caller() }\n"
    )
    variables = (f"GOCACHE={tmp_path}/cache", "CGO_ENABLED=0")
    tool(
        "env",
        *variables,
        go,
        "build",
        "-ldflags=-s -w",
        "-o",
        tmp_path / "go",
        tmp_path / "main.go",
    )
    stacks = having(stacks_of(cardprof.record("--", tmp_path / "go")), "main.leaf")
    ((commonest, _),) = stacks.most_common(1)
    assert commonest[1:] == ("runtime.main", "main.main", "main.caller", "main.leaf")
    assert cut_share(stacks) < 0.02
