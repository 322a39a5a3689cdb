"""What a search directory gave a result stays after that directory is gone."""

import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cardprof.daemon.sessions import transfer
from cardprof.host.search_settings import SearchDir, SearchSettings
from cardprof.results.folder import ResultFolder
from cardprof.results.found.kept import NAMES, Kept, Locations
from cardprof.results.result import Result
from cardprof.symbols.model import Function, Rank
from cardprof.symbols.search.store import Cache
from support import gpu, gpu_captures, results
from support.binaries import split_debug
from support.product import Recording

WITHOUT_EH_FRAME = (
    "-fomit-frame-pointer",
    "-fno-asynchronous-unwind-tables",
    "-fno-unwind-tables",
)


def fetched(result):
    target, cache = result.cardprof.new_path(), result.cardprof.home / "cache"
    with Result(result.path, cache) as opened, ResultFolder.claimed(target):
        transfer.receive(transfer.send(opened, Cache(cache), ()), target, Cache(cache))
    return Recording(result.cardprof, target)


def assert_outlasts_everything(result, gone, table):
    """`table` gives the same after a resolve, a rebuild, a fetch and an archive."""
    expected = table(result)
    shutil.rmtree(gone)
    result.invoke("resolve")
    assert table(result) == expected
    unzipped = Recording(result.cardprof, result.cardprof.new_path())
    shutil.unpack_archive(results.export(result, "archive"), unzipped.path, "zip")
    for copy in (fetched(result), unzipped, result):
        shutil.rmtree(copy.path / "index")
        assert table(copy) == expected


def test_names_and_lines_stay_until_a_reset(cardprof, compile_c, tmp_path):
    split_debug(program := compile_c("three_to_one.c"), tmp_path / "symbols/debug")
    result = cardprof.record("--", program, 1)
    result.resolve("--search-dir", "symbols")

    def table(result):
        table = result.table("report", "--group-by", "function,line")
        assert not any("No lines" in note and "three_to_one" in note for note in table["notes"])
        return table["rows"]

    assert (table(result)[0]["function"], table(result)[0]["line"]) == ("heavy", 11)
    assert_outlasts_everything(result, tmp_path / "symbols", table)
    (result.path / "found/0/names").write_bytes(b"damaged")  # The index still has them.
    result.invoke("resolve")
    assert "heavy" in result.by()
    result.invoke("resolve", "--reset-search-dirs")
    shutil.rmtree(result.path / "index")
    assert "heavy" not in result.by() and 11 not in result.by("line", "--module", "three_to_one")


def test_a_resolve_keeps_the_lines_that_nobody_has_asked_for_yet(cardprof, compile_c, tmp_path):
    split_debug(program := compile_c("three_to_one.c"), tmp_path / "symbols/debug")
    result = cardprof.record("--", program, 1)

    def modules_read(*folders):
        steps = []
        with Result(result.path, cardprof.home / "cache", steps.append) as opened:
            opened.resolve(SearchSettings(tuple(SearchDir(str(path)) for path in folders)))
        return [step.split()[-1] for step in steps if step.startswith("reading the lines")]

    assert modules_read() == []
    assert modules_read(tmp_path / "symbols") == [program.name]
    assert modules_read() == []
    shutil.rmtree(tmp_path / "symbols")
    assert result.by("line").most_common(1)[0][0] == 11
    listing = result.table("annotate", "heavy")
    assert max(listing["rows"], key=lambda row: row["samples"])["line"] == 11
    assert any("only the instructions that were sampled" in note for note in listing["notes"])


def test_unwound_stacks_stay(cardprof, compile_c, tmp_path):
    program = compile_c("three_to_one.c", *WITHOUT_EH_FRAME)
    split_debug(program, tmp_path / "symbols/debug")
    result = cardprof.record("--call-graph", "dwarf", "--", program, 1)
    result.resolve("--search-dir", "symbols")

    def stacks(result):
        return sorted(results.export(result, "folded").read_text().splitlines())

    assert any("main;work;heavy " in line for line in stacks(result))
    assert_outlasts_everything(result, tmp_path / "symbols", stacks)


@pytest.mark.parametrize("way", ["jitdump reuse", "map", "gdb"])
def test_announced_code_stays(cardprof, compile_c, tmp_path, way):
    (tmp_path / "saved").mkdir()
    result = cardprof.record("--", compile_c("jit.c"), *way.split(), "private")
    (tmp_path / "saved/perf-999999999.map").write_text("1000 10 of_another_process\n")
    result.resolve("--search-dir", "dynamic=saved")
    assert result.rows()[0]["function"] == "heavy"
    assert not list(result.path.rglob("perf-999999999.map"))
    built_ns = (result.path / "index/0/node").stat().st_mtime_ns
    shutil.move(tmp_path / "saved", tmp_path / "moved")
    result.resolve("--search-dir", "moved")
    assert (result.path / "index/0/node").stat().st_mtime_ns == built_ns
    assert_outlasts_everything(result, tmp_path / "moved", Recording.by)


def test_the_lines_of_a_gpus_code_stay(cardprof, tmp_path):
    cubins = []

    def left_out(text):
        if text.startswith(b"\x7fELF"):
            cubins.append(text)
        return gpu_captures.left_out(text)

    path = shutil.copytree(gpu.CAPTURES / "known-hotspots", cardprof.new_path())
    gpu_captures.write(path, gpu_captures.with_texts(gpu_captures.records(path), left_out))
    result = Recording(cardprof, path)
    (folder := tmp_path / "cubins").mkdir()
    for number, cubin in enumerate(cubins):
        (folder / str(number)).write_bytes(cubin)
    result.resolve("--search-dir", folder)
    shutil.move(folder, folder := tmp_path / "moved")  # Before any command has asked for lines.
    assert result.by("line").most_common(1)[0][0]
    assert_outlasts_everything(result, folder, lambda result: result.by("line"))


UNNAMED = Function("lib+0x0", "lib", explanation=0)
SEARCH = st.tuples(
    st.sampled_from(Rank), st.dictionaries(st.integers(0, 5), st.sampled_from([None, *"abc"]))
)


def exchanged(kept, rank, name_at):
    """Returns the name at each offset, after a search that found these."""
    functions = [Function(name, "lib") if name else UNNAMED for name in name_at.values()]
    values = list(dict.fromkeys([Function("[cut]", "[cut]"), *functions]))
    numbers = np.array([values.index(function) for function in functions], np.uint32)
    where = Locations(b"lib", np.arange(len(name_at)), np.array(list(name_at), np.uint64))
    kept.exchange(iter([where]), values, numbers, {b"lib": rank})
    pairs = zip(name_at, numbers, strict=True)
    return {offset: values[n].name for offset, n in pairs if values[n] != UNNAMED}


@given(first=SEARCH, second=SEARCH)
def test_the_better_source_names_an_offset_and_the_other_fills_gaps(
    tmp_path_factory, first, second
):
    folder, kept = tmp_path_factory.mktemp("found"), Kept(NAMES)
    earlier = exchanged(kept, *first)
    kept.write(folder)
    found = {offset: name for offset, name in second[1].items() if name}
    best = earlier | found if second[0] >= first[0] else found | earlier
    expected = {offset: best[offset] for offset in second[1] if offset in best}
    assert exchanged(Kept.read(NAMES, folder), *second) == expected


def test_firmware_whose_range_is_corrected_loses_the_earlier_names(cardprof, compile_c, tmp_path):
    result = cardprof.record("--", compile_c("jit.c"), "silent")
    start = int(result.process.stdout.split()[1], 16)
    (tmp_path / "image").write_text("0 T heavy\n40 T light\n80 d data\n")

    def named_from(address):
        firmware = f"firmware: [{{file: image, start: {address}, size: 0x80}}]"
        (tmp_path / "config.yaml").write_text(firmware)
        result.resolve("--config", "config.yaml")
        return {row["function"] for row in result.rows() if row["module"] == "image"}

    assert named_from(start) == {"heavy", "light"}
    assert named_from(start + 0x40) == {"heavy"}
    assert named_from(start + 0x100) == set()
    assert named_from(start) == {"heavy", "light"}
    (tmp_path / "image").unlink()
    assert named_from(start) == {"heavy", "light"}
