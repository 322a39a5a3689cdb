"""A result's folder mends its own index, is private, and costs nothing once it is closed."""

import gc
import os
import shutil
import stat
from pathlib import Path

import pytest

from cardprof.analysis.profile.hotspots import hotspots
from cardprof.analysis.select.selection import Selection
from cardprof.daemon.sessions import transfer
from cardprof.host.search_settings import SearchDir, SearchSettings
from cardprof.proto.raw_pb2 import Mapping
from cardprof.results.folder import ResultFolder
from cardprof.results.result import Result
from cardprof.symbols.search.store import Cache
from support import needs, results
from support.product import Recording


@pytest.fixture
def traced(tmp_path):
    """A result with samples, a trace and a GPU's tables, and its index."""
    path = shutil.copytree(needs.ROOT / "tests/data/gpu/known-hotspots", tmp_path / "traced")
    Result(path, tmp_path / "cache").close()
    return path


@pytest.fixture
def open_umask():
    before = os.umask(0)
    yield
    os.umask(before)


def contents(path, cache):
    """Returns the index's stamp, and something of each of its parts."""
    with Result(path, cache) as result:
        index = result.cards[0].index
        commands = index.trace.table("commands")["end"].tolist()
        parts = commands, index.launches[1].tolist(), index.tasks, len(index.modules)
        assert commands
        return index.summary.stamp, (parts, hotspots(result, Selection()).rows)


def fetched(source, target, cache):
    with Result(source, cache) as result, ResultFolder.claimed(target):
        transfer.receive(transfer.send(result, Cache(cache), ()), target, Cache(cache))
    return target


def flip_last_byte(path):
    content = path.read_bytes()
    path.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))


@pytest.mark.parametrize(
    ("part", "damage"),
    [
        ("trace", shutil.rmtree),
        ("gpu", shutil.rmtree),
        ("files", shutil.rmtree),
        ("tasks", Path.unlink),
        ("checksums", lambda path: [path.unlink(), path.with_name("checked").unlink()]),
        ("modules", flip_last_byte),
        ("trace/commands.end", flip_last_byte),
    ],
)
def test_an_index_with_a_missing_or_damaged_part_is_rebuilt(traced, tmp_path, part, damage):
    stamp, whole = contents(traced, tmp_path / "cache")
    damage(traced / "index/0" / part)
    new_stamp, mended = contents(traced, tmp_path / "cache")
    assert mended == whole and new_stamp != stamp


def test_a_fetched_result_has_its_whole_index(traced, tmp_path):
    cache = tmp_path / "cache"
    assert contents(fetched(traced, tmp_path / "copy", cache), cache) == contents(traced, cache)


def test_a_closed_result_holds_no_descriptors_and_no_mappings(traced, tmp_path):
    contents(traced, tmp_path / "cache")
    gc.disable()
    try:
        before = len(os.listdir("/proc/self/fd"))
        for _ in range(3):
            with Result(traced, tmp_path / "cache") as result:
                result.cards[0].index.trace.table("commands")
                result.resolve(SearchSettings())
                assert len(os.listdir("/proc/self/fd")) > before
        assert len(os.listdir("/proc/self/fd")) <= before
        assert str(traced) not in Path("/proc/self/maps").read_text()
    finally:
        gc.enable()


def test_a_resolve_keeps_the_directories_that_another_added_meanwhile(traced, tmp_path):
    first, second = (SearchDir(str(tmp_path / name)) for name in ("first", "second"))
    with Result(traced, tmp_path / "cache") as viewer:
        with Result(traced, tmp_path / "cache") as command_line:
            command_line.resolve(SearchSettings((first,)))
        viewer.resolve(SearchSettings((second,)))
    assert ResultFolder.open(traced).manifest.search.dirs[:2] == (second, first)


def test_linux_is_named_without_an_unpacked_kallsyms(cardprof):
    result = cardprof.record("--", "dd", "if=/dev/zero", "of=/dev/null", "bs=1", "count=200000")
    if not (named := result.by("function", "--module", "vmlinux")) or "hidden" in str(
        result.rows("why")
    ):
        pytest.skip("this user may not sample Linux, or see its addresses")
    assert not any(name.startswith("vmlinux+") for name in named)
    assert sum(path.stat().st_size for path in result.path.glob("index/0/files/*")) < 200_000
    result.resolve("--reset-search-dirs")
    assert result.by("function", "--module", "vmlinux") == named


def test_linux_has_no_offsets_where_its_addresses_are_hidden(cardprof):
    needs.samples_in_linux()
    result = cardprof.record("--", "dd", "if=/dev/zero", "of=/dev/null", "bs=1", "count=200000")

    def hide(record):
        if (image := record.mapping).kind == Mapping.LINUX:
            image.start, image.size, image.anchor_address = 1 << 63, (1 << 63) - 1, 0

    results.rewritten(result.path, hide)
    in_linux = [row["function"] for row in result.rows() if row["module"] == "vmlinux"]
    assert in_linux == ["[hidden address]"]
    assert result.rows("why")[0]["reason"].startswith("hidden:")
    listing = result.invoke("annotate", "[hidden address]").stdout
    assert " 0xffff" in listing and " 0x7fff" not in listing


def test_a_result_that_root_has_resolved_is_still_its_owners(traced, tmp_path):
    needs.root()
    shutil.rmtree(traced / "index")
    for path in (traced, *traced.rglob("*")):
        os.chown(path, 65534, 65534)
    (roots := tmp_path / "roots").touch()
    (traced / "link").symlink_to(roots)
    with Result(traced, tmp_path / "cache") as result:
        result.resolve(SearchSettings())
        files = [traced / "result.json", traced / "index", *result.files().values()]
    assert {path.stat().st_uid for path in files} == {65534} and roots.stat().st_uid == 0


def readable_by_others(*roots):
    paths = [path for root in roots for path in (root, *root.rglob("*"))]
    return [path for path in paths if stat.S_IMODE(path.stat().st_mode) & 0o077]


def test_results_caches_and_exports_are_their_owners_alone(cardprof, tmp_path, open_umask):
    (tmp_path / "existing").mkdir()
    busy = "umask; for i in $(seq 30000); do :; done"
    done = cardprof.run("record", "-q", "-o", "existing", "--", "sh", "-c", busy)
    assert done.stdout == "0000\n"
    result = Recording(cardprof, tmp_path / "existing")
    result.rows("report", "--top-down")
    archive = results.export(result, "archive")
    Recording(cardprof, archive).rows()
    copy = fetched(result.path, tmp_path / "copy", cardprof.home / "cache")
    assert not readable_by_others(result.path, archive, copy, cardprof.home / "cache")
