"""perf.data files, through the same decoder and search."""

import re
import shutil
import struct
import subprocess
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from cardprof.common import chunks
from cardprof.common.perf_abi import RecordType
from cardprof.common.perf_records import RECORD_HEAD, records_in
from cardprof.host.search_settings import SearchDir, SearchSettings
from cardprof.proto.raw_pb2 import Chunk, Mapping
from cardprof.results.raw import records_of
from cardprof.results.result import new_search
from cardprof.symbols.dwarf.lines import LineFinder
from cardprof.symbols.model import Kind, Module
from cardprof.symbols.naming.namer import Namer
from support import needs
from support.binaries import build_id, tool
from support.perf import perf, samples_by
from support.product import assert_three_to_one

pytestmark = pytest.mark.slow

PUBLIC = needs.ROOT.parent / "shared/perf-data"


@pytest.mark.skipif(not PUBLIC.exists(), reason="needs the public recordings beside the checkout")
@pytest.mark.parametrize(
    ("name", "counts", "lost", "modules"),
    [
        ("armv7.perf_3.14-3.8", [700], 0, {"vmlinux": 575, "libc-2.15.so": 87}),
        ("callgraph-3.8", [1768], 0, {"chrome": 1000, "vmlinux": 646}),
        ("group_desc-4.14", [7, 6], 0, {}),
        ("i686-3.4", [147, 155, 116, 89, 95, 101], 0, {}),
        ("lost_samples-4.4", [97, 80, 14], 2, {}),
    ],
)
def test_public_recordings_have_their_known_counts(cardprof, name, counts, lost, modules):
    result = cardprof.import_(PUBLIC / f"perf.data.{name}")
    rows = result.rows("info")
    assert [row["samples"] for row in rows] == counts
    assert sum(row["lost"] or 0 for row in rows) == lost
    assert modules.items() <= result.by("module", measure="samples").items()
    assert sum(row["share"] for row in result.rows("why")) == pytest.approx(1)


def perf_record(folder, *arguments):
    perf(folder, "record", "-q", "-e", "cpu-clock", "-F", 2000, "-g", "-o", "perf.data", *arguments)
    return folder / "perf.data"


@pytest.mark.parametrize("options", ["", "-z", "--buildid-mmap", "-e page-faults", "-s -d -W"])
def test_an_import_counts_what_perf_does(cardprof, compile_c, tmp_path, options):
    data = perf_record(tmp_path, *options.split(), "--", compile_c("three_to_one.c"))
    result, theirs = cardprof.import_(data), samples_by(tmp_path, data, "sym")
    assert sum(row["samples"] for row in result.rows("info")) == theirs.total()
    assert_three_to_one(result.by(), least=0.9)
    ours = result.by(measure="samples")
    assert (ours["heavy"], ours["light"]) == pytest.approx(
        (theirs["heavy"], theirs["light"]), abs=1
    )


@pytest.mark.parametrize("options", [(), ("-z",)])
def test_the_pipe_form(cardprof, compile_c, spawn, options):
    command = [
        needs.tool("perf"),
        "record",
        "-q",
        "-e",
        "cpu-clock",
        *options,
        "-o",
        "-",
        compile_c("three_to_one.c"),
    ]
    result = cardprof.import_("-", stdin=spawn(command, stdout=subprocess.PIPE).stdout)
    assert_three_to_one(result.by(), least=0.9)


def test_a_process_that_had_threads_when_perf_attached_keeps_its_mappings(
    cardprof, compile_c, spawn, tmp_path
):
    source = """#include <pthread.h>
        #include <unistd.h>
        void *work(void *unused) { write(1, "", 1); for (;;); }
        int main(void) { pthread_t thread; pthread_create(&thread, 0, work, 0); pause(); }"""
    running = spawn([compile_c(source, "-pthread", name="threaded")], stdout=subprocess.PIPE)
    running.stdout.read(1)
    command = [
        needs.tool("perf"),
        *f"record -q -e cpu-clock -o - -p {running.pid} sleep 0.3".split(),
    ]
    piped = spawn(command, stdout=subprocess.PIPE).stdout.read()
    records = list(records_in(piped[16:]))
    # With -a, which would sample others' processes, perf puts a fork before each thread's name.
    naming = struct.pack("<I", running.pid)
    _, at = (n for n, r in enumerate(records) if r[0] == RecordType.COMM and r[8:12] == naming)
    body = naming * 2 + records[at][12:16] + naming + bytes(8) + records[at][32:]
    records.insert(at, RECORD_HEAD.pack(RecordType.FORK, 1 << 13, 8 + len(body)) + body)
    (tmp_path / "perf.data").write_bytes(piped[:16] + b"".join(records))
    result = cardprof.import_(tmp_path / "perf.data")
    assert result.by()["work"] > 0.9 * result.user_share() > 0.4
    assert set(result.by("process")) == {"threaded"}


def test_a_binary_rebuilt_since_perf_ran_gives_no_names(cardprof, compile_c, tmp_path):
    data = perf_record(tmp_path, "-z", "--", compile_c("three_to_one.c"))
    compile_c("three_to_one.c", "-DHEAVY=other", "-DLIGHT=another")
    result = cardprof.import_(data)
    assert result.rows("why")[0]["share"] > 0.9 * result.user_share() > 0.5


@pytest.mark.parametrize(
    ("clock", "way"), [("-k mono", "jitdump reuse"), ("", "jitdump"), ("", "map")]
)
def test_jit_code_needs_no_inject_step(cardprof, compile_c, tmp_path, clock, way):
    program = compile_c("jit.c")
    data = perf_record(tmp_path, *clock.split(), "--", program, *way.split())
    result = cardprof.import_(data)
    Path(f"/tmp/perf-{result.rows('report', '--group-by', 'process')[0]['pid']}.map").unlink(
        missing_ok=True
    )
    assert_three_to_one(result.by(), least=0.85)


@pytest.mark.parametrize("options", [(), ("-z",)])
def test_a_truncated_file_costs_only_its_tail(cardprof, compile_c, tmp_path, options):
    data = perf_record(
        tmp_path, *options, "-m", 4, "--buildid-mmap", "--", compile_c("three_to_one.c")
    )
    whole = cardprof.import_(data).rows("info")[0]["samples"]
    content = data.read_bytes()
    start, size = (int.from_bytes(content[at : at + 8], "little") for at in (40, 48))
    data.write_bytes(content[: start + size * 2 // 3 + 3])
    result = cardprof.import_(data)
    assert 0 < result.rows("info")[0]["samples"] < whole
    assert "truncated" in result.process.stderr
    assert result.by()["heavy"] > 0.5


def test_a_damaged_section_of_the_header_gets_a_note(cardprof, tmp_path):
    data = perf_record(tmp_path, "--", "true")
    assert "skipped" not in cardprof.import_(data).process.stderr
    content = bytearray(data.read_bytes())
    start, size = struct.unpack_from("<QQ", content, 40)
    sections_before_hostname = (content[72] & 0b111).bit_count()
    struct.pack_into("<Q", content, start + size + 16 * sections_before_hostname + 8, 1)
    data.write_bytes(content)
    assert "skipped 1 damaged section" in cardprof.import_(data).process.stderr


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "input is not a perf.data file"),
        (b"text", "input is not a perf.data file"),
        (b"PERFILE2" + bytes(range(200)), "the header of input is truncated or damaged"),
        (b"2ELIFREP" + bytes(99), "input is from a big-endian machine"),
    ],
)
def test_what_is_no_recording_gets_one_message(cardprof, tmp_path, content, message):
    (tmp_path / "input").write_bytes(content)
    assert message in cardprof.fails("import", "input", "-o", "out")
    assert not (tmp_path / "out").exists()


def without_kallsyms(result):
    """As if it had been recorded on another machine. Returns the mapping of Linux's image."""
    raw, frames, image = result.path / "raw/0.chunks", [], None
    with raw.open("rb") as file:
        for chunk, _ in chunks.read_frames(file):
            if chunk.source == Chunk.RECORDS:
                records = records_of(chunk)
                for record in records.records:
                    record.ClearField("file_part")
                    image = record.mapping if record.mapping.kind == Mapping.LINUX else image
                chunk.MergeFrom(chunks.pack(Chunk.RECORDS, records.SerializeToString()))
            frames.append(chunks.frame(chunk))
    raw.write_bytes(b"".join(frames))
    shutil.rmtree(result.path / "found")
    return image


@pytest.mark.parametrize("form", ["System.map", "vmlinux"])
def test_linux_is_named_later_despite_kaslr(cardprof, compile_c, tmp_path, form):
    needs.root()
    result = cardprof.import_(
        perf_record(tmp_path, "dd", "if=/dev/urandom", "of=/dev/null", "bs=1M", "count=50")
    )
    expected = result.rows("report", "--module", "vmlinux", "--top", 3)
    image = without_kallsyms(result)
    assert result.rows("why")[0]["module"] == "vmlinux"

    (firmware := tmp_path / "firmware").mkdir()
    listing = re.findall(r"^(\w+) (\w) (\w+)$", Path("/proc/kallsyms").read_text(), re.M)
    rows = sorted(
        (int(address, 16) - 0x3200000, kind, name)
        for address, kind, name in listing
        if int(address, 16) >= image.start
    )
    (firmware / "System.map-other").write_text(
        "".join(f"{a + n * 16:x} {k} wrong{name}\n" for n, (a, k, name) in enumerate(rows))
        + "1000 T _text\n1000 T _stext\n"
    )
    if form == "System.map":
        (firmware / form).write_text("".join(f"{a:016X} {k} {name}\r\n" for a, k, name in rows))
    else:
        wanted = {row["function"] for row in expected} | {image.anchor}
        base, lines = image.start - 0x3200000, [".text", "base:"]
        for n, (address, _, name) in enumerate(rows):
            if name in wanted:
                end = next(later for later, _, _ in rows[n:] if later > address)
                lines += [
                    f"{name} = base + {address - base}",
                    f".type {name}, %function",
                    f".size {name}, {end - address}",
                ]
        (tmp_path / "image.s").write_text("\n".join([*lines, f".skip {image.size}\n"]))
        flags = (
            "-nostdlib",
            "-Wl,-z,noexecstack",
            "-static",
            f"-Wl,-Ttext={base:#x},--build-id=0x{image.identity},-e,0",
        )
        compile_c("", tmp_path / "image.s", *flags, name="firmware/vmlinux")
    result.resolve("--search-dir", "firmware=firmware")
    found = {
        row["function"]: row["samples"] for row in result.rows("report", "--module", "vmlinux")
    }
    assert {row["function"]: row["samples"] for row in expected}.items() <= found.items()


@pytest.mark.parametrize("compressor", ["gzip", "xz", "zstd"])
def test_a_linux_module_is_named_from_its_compressed_file(compile_c, tmp_path, compressor):
    source = """int first(int x) { return x + 1; }
        __attribute__((section(".init.text"))) int dropped(int x) { return x * 5; }
        __attribute__((section(".text.unlikely"), aligned(64)))
        int second(int x) { return x * 3; }"""
    (module := tmp_path / "firmware/my-driver.ko").parent.mkdir()
    tool("ld", "-r", "--build-id", "-o", module, compile_c(source, "-c", name="driver.o"))
    recorded = Module(
        Kind.LINUX_MODULE, b"my_driver.ko", build_id(module), start=1 << 63, size=4096
    )
    tool(compressor, "-k", module)
    module.unlink()
    settings = SearchSettings((SearchDir(str(module.parent), "firmware"),))
    search, offsets = new_search(settings, tmp_path, tmp_path), np.array([1, 65, 999], np.uint64)
    names = [function.name for function in Namer(search).functions(recorded, offsets)]
    assert names == ["first", "second", "my_driver.ko+0x3e7"]
    with closing(LineFinder(search)) as finder:
        assert [[frame.line for frame in c] for c in finder.chains(recorded, offsets)] == [
            [1],
            [4],
            [],
        ]
