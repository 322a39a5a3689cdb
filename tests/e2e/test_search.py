"""Search directories, re-resolving, and source lines."""

import os
import shutil
import socket
import urllib.request

import pytest

from cardprof.host.search_settings import SearchDir, SearchSettings
from cardprof.results.result import Result
from cardprof.symbols.search import directory_index as search_dirs
from cardprof.symbols.search.directory_index import DirectoryIndex
from support import needs
from support.binaries import build_id, copied, raw_digest, split_debug, tool
from support.product import assert_three_to_one, wait_for

pytestmark = pytest.mark.slow


@pytest.fixture
def stripped(cardprof, compile_c, tmp_path):
    """The result of a stripped program, whose debug file is in symbols/."""
    program = compile_c("three_to_one.c")
    split_debug(program, tmp_path / "symbols/three_to_one.debug")
    return cardprof.record("--", program)


def test_resolve_names_a_stored_result_and_changes_no_data(stripped, tmp_path):
    assert_three_to_one(stripped.by(), *[row["function"] for row in stripped.rows()[:2]])
    assert stripped.rows()[0]["function"].startswith("three_to_one+0x")
    # The hint ends the table's notes. Those about the recording, which `info` has too, follow.
    shared = stripped.notes("info").splitlines()
    about_table = [note for note in stripped.notes("report").splitlines() if note not in shared]
    assert "cardprof why" in about_table[-1]
    before = raw_digest(stripped), (stripped.path / "index/0/node").stat().st_mtime_ns
    (tmp_path / "three_to_one").unlink()

    (change,) = stripped.resolve("--search-dir", "runtime=symbols")["rows"]
    assert (change["module"], change["named_before"]) == ("three_to_one", 0)
    assert change["named"] > 300
    assert_three_to_one(stripped.by())
    assert (raw_digest(stripped), (stripped.path / "index/0/node").stat().st_mtime_ns) == before


def test_a_result_remembers_its_directories_until_they_are_reset(stripped, tmp_path):
    (tmp_path / "empty").mkdir()
    stripped.resolve("--search-dir", "symbols")
    assert "Nothing changed." in stripped.resolve("--search-dir", "empty")["notes"]
    assert f"{tmp_path / 'empty'}, {tmp_path / 'symbols'}" in stripped.notes()
    stripped.resolve("--reset-search-dirs")
    assert "heavy" not in stripped.by()


def test_a_directory_serves_only_its_kind(stripped):
    stripped.resolve("--search-dir", "firmware=symbols", "--search-dir", "source=symbols")
    assert "heavy" not in stripped.by()


def test_directories_come_from_the_configuration_too(stripped):
    (stripped.cardprof.home / "config.yaml").write_text("search_dirs:\n  - runtime=../symbols\n")
    stripped.resolve()
    assert_three_to_one(stripped.by())


def test_a_debug_file_alone_is_enough(stripped, tmp_path):
    (tmp_path / "three_to_one").unlink()
    shutil.rmtree(stripped.cardprof.home / "cache")
    stripped.resolve("--search-dir", "symbols")
    assert_three_to_one(stripped.by())


def test_loops_pipes_and_damaged_files_do_no_harm(stripped, tmp_path):
    (junk := tmp_path / "junk").mkdir()
    (junk / "loop").symlink_to(junk)
    (junk / "self").symlink_to("self")
    (junk / "proc").symlink_to("/proc")
    os.mkfifo(junk / "three_to_one")
    whole = (tmp_path / "symbols/three_to_one.debug").read_bytes()
    (junk / "three_to_one.debug").write_bytes(whole[: len(whole) // 2])
    stripped.resolve("--search-dir", "junk")
    assert stripped.rows("why")[0]["reason"].startswith("damaged:")
    stripped.resolve("--search-dir", "junk", "--search-dir", "symbols")
    assert_three_to_one(stripped.by())


def test_a_directory_is_opened_file_by_file_only_once(tmp_path, monkeypatch, compile_c):
    program = compile_c("three_to_one.c", name="many/sub/program")
    for number in range(200):
        (tmp_path / f"many/{number}").write_text("text")
    opened, real = [], search_dirs._mark
    monkeypatch.setattr(search_dirs, "_mark", lambda path: opened.append(path) or real(path))
    for expected in (201, 201):
        index = DirectoryIndex(str(tmp_path / "many"), tmp_path / "memory")
        assert len(opened) == expected
        assert index.by_mark[build_id(program)] == [os.fsencode(program)]
    compile_c("int main(void) {}", name="many/sub/program")
    assert build_id(program) in DirectoryIndex(str(tmp_path / "many"), tmp_path / "memory").by_mark
    assert len(opened) == 202


def test_debuginfod_is_asked_last(stripped, spawn, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        url = f"http://127.0.0.1:{probe.getsockname()[1]}"
    asking = {"env": {"DEBUGINFOD_URLS": url, "no_proxy": "*"}}
    stripped.cardprof.run("resolve", stripped.path, **asking)
    assert "refused" in stripped.rows("why")[0]["tried"][-1]["verdict"]

    port = url.rpartition(":")[2]
    spawn(
        [needs.tool("debuginfod"), "-p", port, "-d", ":memory:", "-F", tmp_path / "symbols"], env={}
    )
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def has_it():
        try:
            return direct.open(
                f"{url}/buildid/{build_id(tmp_path / 'three_to_one')}/debuginfo"
            ).read()
        except OSError:
            return None

    wait_for(has_it)
    stripped.cardprof.run("resolve", stripped.path, **asking)
    assert_three_to_one(stripped.by())


INLINED = """#include "spin.h"
struct shared_with_the_other_build { long first, second, third; } everything;
static inline __attribute__((always_inline)) void heavy(void) { SPIN(300); }
static inline __attribute__((always_inline)) void light(void) { SPIN(100); }
APART void both(void) {
    heavy();
    light();
}
int main(void) { both(); }
"""


def assert_lines_and_inlines(result):
    assert result.by()["both"] > 0.85 * result.user_share() > 0.5
    assert_three_to_one(result.by("function", "--inline"))
    assert_three_to_one(result.by("line"), 3, 4)
    assert_three_to_one(result.by("line", "--inline", measure="total_share"), 6, 7)


@pytest.mark.parametrize("version", [4, 5])
@pytest.mark.parametrize("compression", ["none", "zlib", "zlib-gnu", "zstd"])
def test_lines_from_a_split_debug_file(cardprof, compile_c, tmp_path, version, compression):
    program = compile_c(INLINED, f"-gdwarf-{version}")
    split_debug(program, tmp_path / "symbols/x", f"--compress-debug-sections={compression}")
    assert_lines_and_inlines(cardprof.record("--search-dir", "symbols", "--", program))


@pytest.mark.parametrize("version", [4, 5])
def test_lines_from_files_that_dwz_has_merged(cardprof, compile_c, tmp_path, version):
    program = compile_c(INLINED, f"-gdwarf-{version}")
    (symbols := tmp_path / "symbols").mkdir()
    tool(
        "dwz",
        "-m",
        symbols / "common",
        "-M",
        "/elsewhere/common",
        program,
        copied(program, tmp_path / "twin"),
    )
    assert "gnu_debugaltlink" in tool("readelf", "-SW", program)
    assert_lines_and_inlines(cardprof.record("--search-dir", "symbols", "--", program))


def test_split_dwarf_gives_lines(cardprof, compile_c):
    assert_three_to_one(cardprof.record("--", compile_c(INLINED, "-gsplit-dwarf")).by("line"), 3, 4)


def test_damaged_dwarf_costs_only_its_lines(cardprof, compile_c, tmp_path):
    program = compile_c(INLINED)
    (tmp_path / "junk").write_bytes(bytes(range(200, 256)) * 9)
    tool("objcopy", f"--update-section=.debug_info={tmp_path / 'junk'}", program)
    result = cardprof.record("--", program)
    table = result.table("report", "--group-by", "function,line")
    assert (table["rows"][0]["function"], table["rows"][0]["line"]) == ("both", None)
    assert any("No lines for" in note and "program" in note for note in table["notes"])


def test_a_folder_that_cannot_be_read_is_reported(cardprof, stripped, tmp_path, monkeypatch):
    scandir = os.scandir

    def refusing(path):  # Root may read any folder, whatever its mode.
        if path == os.fsencode(tmp_path / "symbols"):
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    with monkeypatch.context() as patch, Result(stripped.path, cardprof.home / "cache") as result:
        patch.setattr(os, "scandir", refusing)
        result.resolve(SearchSettings((SearchDir(str(tmp_path / "symbols")),)))
    assert "symbols was rejected: unreadable: Permission denied" in str(
        stripped.table("why")["notes"]
    )
