"""Run-time code, in each way that it can be announced. See programs/jit.c."""

import copy
import os
import shutil
import subprocess
from collections import Counter
from pathlib import Path

import pytest

from cardprof.common import chunks
from cardprof.host.search_settings import SearchSettings
from cardprof.proto.raw_pb2 import Chunk, Record, Records
from cardprof.results.index.index import Index
from cardprof.results.index.indexer import Indexer
from cardprof.results.raw import chunks_between, records_of
from cardprof.results.result import new_search
from support import needs
from support.binaries import raw_digest, tool
from support.product import assert_three_to_one

pytestmark = pytest.mark.slow

WAYS = ["ijit", "jitdump", "map", "gdb"]


@pytest.fixture
def jit(compile_c, tmp_path):
    (tmp_path / "saved").mkdir()
    return compile_c("jit.c")


@pytest.fixture
def record(cardprof, jit):
    def record(*options, flags=()):
        result = cardprof.record(*flags, "--", jit, *options)
        Path(f"/tmp/perf-{result.process.stdout.split()[0]}.map").unlink(missing_ok=True)
        return result

    return record


def assert_named(result, least=0.9):
    assert_three_to_one(result.by("function", "--module", "[Dynamic]"), least=least, within=0.06)
    assert result.by("module")["[Dynamic]"] > 0.8 * result.user_share() > 0.4


def reason_for_dynamic(result):
    return next(row for row in result.rows("why") if row["module"] == "[Dynamic]")


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("option", ["plain", "memfd", "fork"])
def test_announced_code_is_named(record, way, option):
    assert_named(record(way, option), least=0.999)


@pytest.mark.parametrize("way", ["ijit", "jitdump"])
def test_a_reused_address_is_shared_out_by_exact_times(record, way):
    result = record(way, "reuse")
    assert_named(result, least=0.999)
    assert_three_to_one(result.by("line", "--line", "script.js"), 10, 20)
    live = result.rows()
    shutil.rmtree(result.path / "index")
    assert result.rows() == live


@pytest.mark.parametrize("way", ["map", "gdb"])
def test_a_reused_address_without_times_is_ambiguous_only_around_the_change(record, way):
    result = record(way, "reuse")
    assert_named(result, least=0.8)
    assert all("ambiguous" in row["reason"] for row in result.rows("why", "--module", "[Dynamic]"))


def test_a_ranges_only_line_applies_throughout(record):
    assert_named(record("map", "buffered"), least=0.999)


def test_two_lines_written_at_exit_are_not_guessed_between(record):
    result = record("map", "buffered", "reuse")
    assert reason_for_dynamic(result)["reason"].startswith("ambiguous:")
    assert not {"heavy", "light"} & result.by().keys()


@pytest.mark.parametrize(
    "options", ["counter reuse", "realtime reuse", "buffered reuse", "move", "raw"]
)
def test_jitdump_clocks_buffering_and_moves(record, options):
    assert_named(record("jitdump", *options.split()), least=0.99)


def test_an_unknown_clock_is_named_as_the_reason(record):
    result = record("jitdump", "raw", "reuse", "buffered")
    assert "clock" in reason_for_dynamic(result)["reason"]
    assert not {"heavy", "light"} & result.by().keys()


@pytest.mark.parametrize("way", [*WAYS, "map buffered"])
def test_a_container_with_its_own_pids_and_tmp(cardprof, jit, way):
    needs.root()
    inside = f"exec 3<{jit}; mount -t tmpfs none /tmp; cd /tmp; exec /proc/self/fd/3 {way}"
    result = cardprof.record("--", "unshare", "--pid", "--fork", "--mount-proc", "sh", "-c", inside)
    assert result.process.stdout.startswith("1 ")
    assert_named(result, least=0.999)


@pytest.mark.parametrize("way", ["ijit reuse", "jitdump reuse", "map"])
@pytest.mark.parametrize(("agents_s", "programs_s"), [(-2, None), (1000, -2)])
def test_time_namespaces_change_nothing(cardprof, jit, way, agents_s, programs_s):
    cardprof.prefix = needs.shifted_clock(agents_s)
    inner = needs.shifted_clock(programs_s) if programs_s else ()
    result = cardprof.record("--", *inner, jit, *way.split())
    Path(f"/tmp/perf-{result.process.stdout.split()[0]}.map").unlink(missing_ok=True)
    cardprof.prefix = ()
    assert_named(result, least=0.999)
    assert "its clock" not in result.notes()
    (whole,) = result.rows("info")
    (within,) = result.rows("info", "--time", f"0:{whole['duration_ns'] / 1e9}")
    assert within["samples"] == whole["samples"]


@pytest.mark.parametrize("way", WAYS)
def test_code_announced_before_attaching(cardprof, jit, spawn, tmp_path, way):
    printed = tool(str(cardprof.bin / "cardprof-agent"), "--print-env")
    env = dict(line.split("=", 1) for line in printed.split()) if way == "ijit" else {}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    server = spawn([jit, way, "wait"], cwd=tmp_path, env=env, **pipes)
    server.stdout.readline()
    client = (
        f"cd /proc/{server.pid}; sleep 0.5; echo >fd/0; until grep -q zombie status; do sleep "
        "0.1; done"
    )
    result = cardprof.record("--pid", server.pid, "--while", "--", "sh", "-c", client)
    Path(f"/tmp/perf-{server.pid}.map").unlink(missing_ok=True)
    assert_named(result, least=0.999)


def test_no_inject_still_reads_gdbs_interface(record):
    assert_named(record("gdb", flags=["--no-inject"]), least=0.999)


@pytest.mark.parametrize(
    ("options", "flags", "reason", "fix"),
    [
        ("silent", [], "the collector never loaded", "switch on the runtime's"),
        ("ijit", ["--no-inject"], "cardprof set no variables", "--print-env"),
        ("ijit mute", [], "the collector loaded, but nothing was announced", "switch on"),
        ("ijit forget", [], "not this address or time", "dynamic=DIR"),
    ],
)
def test_why_tells_the_kinds_of_silence_apart(record, options, flags, reason, fix):
    row = reason_for_dynamic(record(*options.split(), flags=flags))
    assert row["reason"].startswith("not announced:")
    assert reason in row["reason"]
    assert fix in row["fix"]


@pytest.mark.parametrize("way", ["jitdump reuse", "map", "gdb"])
def test_a_saved_file_is_picked_up_by_resolve(record, way):
    result = record(*way.split(), "private")
    assert reason_for_dynamic(result)["share"] > 0.8 * result.user_share() > 0.4
    before = raw_digest(result)
    result.resolve("--search-dir", "dynamic=saved")
    assert_named(result, least=0.999)
    assert raw_digest(result) == before
    result.resolve("--reset-search-dirs")
    assert "heavy" not in result.by()


def test_a_truncated_jitdump_costs_only_its_tail(record, tmp_path):
    result = record("jitdump", "private")
    (dump,) = (tmp_path / "saved").iterdir()
    os.truncate(dump, dump.stat().st_size - 20)
    result.resolve("--search-dir", "saved")
    assert result.by()["heavy"] > 0.6
    assert "middle of a record" in reason_for_dynamic(result)["reason"]


@pytest.mark.parametrize("form", ["listing", "elf"])
def test_firmware_is_placed_by_the_configuration(cardprof, record, compile_c, tmp_path, form):
    result = record("silent")
    (firmware := tmp_path / "firmware").mkdir()
    if form == "listing":
        (firmware / "image").write_bytes(b"0x0 T heavy\r\n\r\n0X40\tT\tlight\r\n80 d data\r\n")
    else:
        body = "".join(
            rf".globl {n}\n.type {n}, %function\n{n}: .skip 64\n.size {n}, 64\n"
            for n in ("heavy", "light")
        )
        compile_c(
            f'__asm__("{body}");', "-nostdlib", "-static", "-Wl,-e,heavy", name="firmware/image"
        )
    start = result.process.stdout.split()[1]
    (cardprof.home / "config.yaml").write_text(
        f"firmware:\n  - {{file: image, start: {start}, size: 0x1000}}"
    )
    result.resolve()
    assert result.rows("why")[0]["reason"].startswith("not found:")
    result.resolve("--search-dir", "firmware=firmware")
    assert_three_to_one(result.by("function", "--module", "image"), least=0.999)


@pytest.mark.runtimes
def test_the_collectors_declarations_match_intels_headers(compile_c):
    headers = needs.fetched("itt") / "include"
    program = compile_c("intel_abi_check.c", f"-I{headers}", f"-I{needs.ROOT}/agent/shims")
    assert subprocess.run([program]).returncode == 0


def test_samples_wait_for_a_buffered_jitdump_and_are_decoded_once(record, tmp_path, monkeypatch):
    result = record("jitdump", "reuse")
    raw, search = (
        result.path / "raw/0.chunks",
        new_search(SearchSettings(), tmp_path / "i", tmp_path),
    )
    indexer, late = Indexer(tmp_path / "i", search), []
    for chunk, _ in chunks_between(raw, 0, raw.stat().st_size):
        if chunk.source == Chunk.RECORDS:
            records = records_of(chunk)
            for part in (r.announcement for r in records.records):
                if part.way == part.JITDUMP and part.data:  # All but a start stays in the buffer.
                    kept = 0 if late else 50
                    late.append(copy.copy(part))
                    late[-1].data, part.data = part.data[kept:], part.data[:kept]
            chunk = chunks.pack(Chunk.RECORDS, records.SerializeToString())
        indexer.add(chunk)
    flushed = Records(records=[Record(announcement=part) for part in late])
    indexer.add(chunks.pack(Chunk.RECORDS, flushed.SerializeToString()))
    monkeypatch.setattr(Indexer, "rebuild", lambda *_: pytest.fail("it was decoded again"))
    indexer.finish(raw)
    index, named = Index(tmp_path / "i", raw.stat().st_size), Counter()
    for module, count in zip(index.locations["module"], index.self_samples, strict=True):
        if load := index.modules[module].load:
            named[load.name.decode()] += count
    expected = result.by("function", "--module", "[Dynamic]", measure="samples")
    assert named == {name: expected[name] for name in ("heavy", "light")}
