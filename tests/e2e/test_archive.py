"""An archive opens where nothing else of the recording is, and can do no harm there."""

import json
import shutil
import stat
import struct
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cardprof.common import chunks
from cardprof.common.errors import CardprofError
from cardprof.proto.raw_pb2 import Chunk, Records
from cardprof.results import archive
from cardprof.results.result import Result
from support import needs, results
from support.binaries import copied, raw_digest, split_debug, tool
from support.product import Cardprof, Recording, assert_three_to_one

TABLES = [
    ("report",),
    ("report", "--group-by", "line"),
    ("report", "--top-down", "--inline"),
    ("why",),
    ("info",),
    ("kernels",),
    ("timeline",),
    ("advise",),
    ("annotate", "heavy"),
    ("annotate", "heavy", "--view", "source"),
]


@pytest.fixture(scope="module")
def sent(tmp_path_factory):
    """An archive, and its result's tables. The program, its source and the cache are then gone."""
    cardprof = Cardprof(folder := tmp_path_factory.mktemp("sender"))
    for name in ("three_to_one.c", "spin.h"):
        copied(needs.PROGRAMS / name, folder / "src" / name)
    flags = ("-O1", "-g", "-fno-omit-frame-pointer", "-Wl,--build-id")
    tool("cc", *flags, folder / "src/three_to_one.c", "-o", program := folder / "program")
    split_debug(program, folder / "symbols/debug")
    result = cardprof.record("--search-dir", "symbols", "--", program)
    tables = [result.rows(*words) for words in TABLES]
    path = results.export(result, "archive", to=tmp_path_factory.mktemp("post") / "run.zip")
    shutil.rmtree(folder)
    return path, tables


@pytest.fixture
def members(sent):
    with zipfile.ZipFile(sent[0]) as packed:
        kept = [
            name
            for name in packed.namelist()
            if not name.startswith(("attached", "index", "found"))
        ]
        return {name: packed.read(name) for name in kept}


def zipped(path, members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", method, compresslevel=1) as packed:
        for name, data in members.items():
            packed.writestr(name, data)
    return path


def without_paths(rows):
    return [
        {key: value for key, value in row.items() if key not in ("fix", "tried")} for row in rows
    ]


def assert_same_tables(result, tables):
    for words, rows in zip(TABLES, tables, strict=True):
        assert without_paths(result.rows(*words)) == without_paths(rows), words
    assert any("SPIN(3 * ms)" in (row["source"] or "") for row in tables[-1])


def test_every_command_opens_it_elsewhere(sent, cardprof):
    result = Recording(cardprof, sent[0])
    assert_same_tables(result, sent[1])
    assert not any(row["change"] for row in result.rows("diff", sent[0]))
    assert "main;work;heavy " in results.export(result, "folded").read_text()
    notes = result.resolve("--reset-search-dirs")["notes"]
    assert "Nothing changed." in notes and any("export it again" in note for note in notes)
    passed_on = results.export(result, "archive")
    shutil.rmtree(cardprof.home / "cache")
    assert_same_tables(Recording(cardprof, passed_on), sent[1])


def test_unzipped_and_without_its_index_it_is_named_from_what_is_attached(sent, cardprof, tmp_path):
    shutil.unpack_archive(sent[0], tmp_path / "unzipped")
    for part in ("index", "found"):
        shutil.rmtree(tmp_path / "unzipped" / part)
    assert_same_tables(Recording(cardprof, tmp_path / "unzipped"), sent[1])
    assert list(tmp_path.glob("unzipped/attached/code/*/libc.so*"))


def rebuilt_elsewhere(result, *gone):
    """From an archive, without its index and the names and lines that it has kept."""
    unzipped = result.cardprof.new_path()
    shutil.unpack_archive(results.export(result, "archive"), unzipped, "zip")
    for folder in (unzipped / "index", result.cardprof.home / "cache", *gone):
        shutil.rmtree(folder)
    for kept in ("names", "lines"):
        (unzipped / "found/0" / kept).unlink()
    return Recording(result.cardprof, unzipped)


def test_saved_maps_and_firmware_come_along(cardprof, compile_c, tmp_path):
    result = cardprof.record("--", compile_c("jit.c"), "silent")
    pid, start = result.process.stdout.split()
    (saved := tmp_path / "saved").mkdir()
    (saved / f"perf-{pid}.map").write_text(f"{start} 40 heavy\n")
    (saved / "image").write_text("0 T unused\n40 T light\n80 d data\n")
    firmware = f"firmware: [{{file: saved/image, start: {start}, size: 0x1000}}]"
    (tmp_path / "config.yaml").write_text(firmware)
    result.resolve("--search-dir", "dynamic=saved", "--config", "config.yaml")
    assert_three_to_one(rebuilt_elsewhere(result, saved).by())


def test_the_file_that_dwz_shares_comes_along(cardprof, compile_c, tmp_path):
    program = compile_c("three_to_one.c", "-gdwarf-4", name="build/program")
    twin = copied(program, program.with_name("twin"))
    tool("dwz", "-m", program.with_name("common"), program, twin)
    result = cardprof.record("--", program, 200)
    before = result.rows("report", "--group-by", "function,line", "--inline")
    there = rebuilt_elsewhere(result, program.parent)
    assert list(there.path.glob("attached/code/*/common"))
    assert there.rows("report", "--group-by", "function,line", "--inline") == before


def test_a_source_that_was_edited_since_stays_in_doubt(cardprof, compile_c):
    program = compile_c('#include "spin.h"\nint main(void) { SPIN(50); }\n')
    result = cardprof.record("--", program)
    with (source := program.with_suffix(".c")).open("a") as file:
        file.write("// Edited.\n")
    sent = Recording(cardprof, results.export(result, "archive"))
    source.unlink()
    assert "may differ" in sent.notes("annotate", "main")


def test_a_replaced_archive_is_unpacked_anew(sent, members, cardprof, tmp_path):
    result = Recording(cardprof, shutil.copy(sent[0], tmp_path / "run.zip"))
    assert_three_to_one(result.by())
    zipped(result.path, members)
    assert result.rows()[0]["function"].startswith("program+0x")
    assert f"cardprof why {result.path}`" in result.notes("report")


def test_a_link_in_a_result_is_not_sent_on(sent, cardprof, tmp_path):
    shutil.unpack_archive(sent[0], tmp_path / "result")
    (tmp_path / "private").write_text("not for others")
    (tmp_path / "result/found/0/extra").symlink_to(tmp_path / "private")
    assert "is a link" in cardprof.fails("export", "result", "--format", "archive", "-o", "a.zip")
    assert not (tmp_path / "a.zip").exists()


def test_the_users_variables_in_an_older_result_are_not_sent_on(cardprof, tmp_path):
    path = shutil.copytree(needs.ROOT / "tests/stored/1-named/result", tmp_path / "older")
    with (raw := path / "raw/0.chunks").open("rb") as file:
        first, *rest = (chunk for chunk, _ in chunks.read_frames(file))
    records = Records.FromString(chunks.unpack(first))
    records.records[0].header.variables.append(b"NODE_OPTIONS=--perf-prof --title=swordfish")
    java_options = b"-XX:+PreserveFramePointer -Dpassword=swordfish"
    records.records[0].header.variables.append(b"JAVA_TOOL_OPTIONS=" + java_options)
    first = chunks.pack(first.source, records.SerializeToString())
    records = Records.FromString(chunks.unpack(rest[-1]))
    records.records.add().output.data = b"Picked up JAVA_TOOL_OPTIONS: %s\nhello" % java_options
    last = chunks.pack(Chunk.RECORDS, records.SerializeToString())
    last.number = rest[-1].number
    raw.write_bytes(b"".join(map(chunks.frame, [first, *rest[:-1], last])))
    before = raw_digest(older := Recording(cardprof, path))

    sent = Recording(cardprof, results.export(older, "archive"))
    with zipfile.ZipFile(sent.path) as packed, packed.open("raw/0.chunks") as file:
        payloads = b"".join(chunks.unpack(chunk) for chunk, _ in chunks.read_frames(file))
        members = b"".join(map(packed.read, packed.namelist()))
    assert b"NODE_OPTIONS=--perf-prof" in payloads and b"swordfish" not in payloads + members
    assert b"Picked up JAVA_TOOL_OPTIONS: -XX:+PreserveFramePointer\nhello" in payloads
    assert sent.rows() == older.rows() and raw_digest(older) == before


def refusal(path):
    """Nothing may be left of it."""
    before = set(path.parent.rglob("*"))
    with pytest.raises(CardprofError) as caught:
        Result(path, path.parent / "cache")
    left = set(path.parent.rglob("*")) - before
    assert left <= {path.parent / "cache", path.parent / "cache/archives"}
    return str(caught.value)


@pytest.mark.parametrize(
    "name", ["../out", "raw/../../../../../out", "{folder}/out", "attached//x", "index/./x", "x"]
)
def test_it_cannot_write_outside_its_folder(members, tmp_path, name):
    members[name.format(folder=tmp_path)] = b"x"
    assert "no part of a result" in refusal(zipped(tmp_path / "a.zip", members))


def test_a_link_in_it_stays_a_file(members, tmp_path):
    link = zipfile.ZipInfo("attached/link")
    link.external_attr = (stat.S_IFLNK | 0o777) << 16
    members |= {link: str(tmp_path), "attached/link/out": b"x"}
    assert "cannot unpack" in refusal(zipped(tmp_path / "a.zip", members))


def test_it_cannot_expand_without_limit(members, tmp_path, monkeypatch):
    path = tmp_path / "a.zip"
    bomb = members | {"attached/zeros": bytes(archive.ANY_RATIO_BYTES)}
    assert "100 times its size" in refusal(zipped(path, bomb))
    understated = path.read_bytes().replace(struct.pack("<I", 1 << 28), struct.pack("<I", 1000))
    path.write_bytes(understated)
    assert "damaged" in refusal(path)
    assert "other than deflate" in refusal(zipped(path, members, zipfile.ZIP_BZIP2))
    assert "deeper" in refusal(zipped(path, members | {"attached/" * 200 + "x": b""}))
    monkeypatch.setattr(archive, "MAX_FILES", 50)
    assert "50 files" in refusal(zipped(path, members | {"attached/" * 60 + "x": b""}))


def test_it_cannot_choose_where_this_machine_searches(members, tmp_path):
    manifest = json.loads(members["result.json"])
    image = {"file": str(tmp_path / "image"), "start": 1, "end": 2}
    manifest["search"] = {"dirs": [{"path": str(tmp_path)}], "firmware": [image]}
    manifest["search"]["debuginfod"] = [f"file://{tmp_path}"]
    path = zipped(tmp_path / "a.zip", members | {"result.json": json.dumps(manifest)})
    search = Result(path, tmp_path / "cache").folder.search
    assert (search.dirs, search.debuginfod, search.firmware[0].file) == ((), (), "image")


def test_other_files_are_refused_with_the_cause(members, sent, tmp_path):
    path = tmp_path / "a.zip"
    assert "has no result.json" in refusal(zipped(path, {"notes.txt": "hello"}))
    newer = refusal(zipped(path, members | {"result.json": '{"format": 99}'}))
    assert f"{path} is in result format 99" in newer
    path.write_bytes(sent[0].read_bytes()[:100_000])
    assert "cut short" in refusal(path)


def test_damage_anywhere_gives_one_error(tmp_path):
    manifest = '{"format": 1, "session": "s", "cards": []}'
    whole = zipped(tmp_path / "a.zip", {"result.json": manifest, "raw/0.clock": "x"}).read_bytes()

    @given(st.dictionaries(st.integers(4, len(whole) - 1), st.integers(0, 255), max_size=4))
    def check(changes):
        (path := tmp_path / "b.zip").unlink(missing_ok=True)
        path.write_bytes(bytes(changes.get(n, byte) for n, byte in enumerate(whole)))
        shutil.rmtree(tmp_path / "cache", ignore_errors=True)
        try:
            assert archive.opened(path, tmp_path / "cache").manifest.session == "s"
        except CardprofError as error:
            assert changes and str(path) in str(error)

    check()
