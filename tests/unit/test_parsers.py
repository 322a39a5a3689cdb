"""Properties of the parsers that we wrote: sound input reads back, and damage is contained."""

import io
import random
import struct
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from cardprof.common import chunks, side_band
from cardprof.common.elf_identity import identity_of
from cardprof.common.errors import DamagedFile
from cardprof.host.search_settings import SearchSettings
from cardprof.proto.raw_pb2 import Chunk
from cardprof.results.clock import ROUND_TRIP, ClockFit
from cardprof.results.decode.intervals import Intervals
from cardprof.results.result import new_search
from cardprof.symbols.dwarf.unit_ranges import are_outside_all_units
from cardprof.symbols.elf import elf_file, relocation
from cardprof.symbols.elf.elf_file import ElfFile
from cardprof.symbols.elf.listing import Kallsyms, Listing
from cardprof.symbols.elf.symbol_table import functions_of
from cardprof.symbols.jit.collector import CollectorReader
from cardprof.symbols.jit.events import Setting, Window
from cardprof.symbols.jit.gdb import GdbReader
from cardprof.symbols.jit.jitdump import JitdumpReader, lines_of
from cardprof.symbols.jit.perf_map import PerfMapReader
from cardprof.symbols.model import CodeLoad, Kind, Module, Way
from cardprof.symbols.naming.namer import Namer
from cardprof.symbols.unwind.frame_table import Common, Entry
from cardprof.symbols.unwind.rules import Rules
from cardprof.symbols.unwind.unwinder import Unwinder
from support.binaries import SHARED, tool
from support.damage import damaged

SETTING = Setting(lambda image: "object", lambda stamp, is_counter, window: stamp)
WINDOW = Window(0, 1)

names = st.from_regex(rb"[A-Za-z_]{2}[!-~]{0,9}( [A-Za-z(]{1,5})?", fullmatch=True).filter(
    lambda n: b"[" not in n
)
methods = st.lists(st.tuples(st.integers(1, 2**47), st.integers(1, 2**20), names), max_size=6)
styles = st.fixed_dictionaries({
    "number": st.sampled_from([b"%x", b"%X", b"0x%x", b"0X%016X"]),
    "gap": st.sampled_from([b" ", b"\t", b"   "]),
    "end": st.sampled_from([b"\n", b"\r\n", b" \n\n", b"\r"]),
    "head": st.sampled_from([b"", b"\xef\xbb\xbf", b"# a title\n\n"]),
    "tail": st.sampled_from([b"", b"7f", b"7f00 2", None]),
})  # fmt: skip


def typed(rows, style):
    cells = (
        [style["number"] % cell if isinstance(cell, int) else cell for cell in row] for row in rows
    )
    text = style["head"] + b"".join(style["gap"].join(row) + style["end"] for row in cells)
    return text.rstrip() if style["tail"] is None else text + style["tail"]


def read(reader, data, step):
    events = [
        e for at in range(0, len(data), step) for e in reader.feed(data[at : at + step], WINDOW)
    ]
    return events + list(reader.finish(WINDOW))


def loads(events):
    return [(event.start, event.load.size, event.load.name) for event in events]


@given(methods, styles, st.integers(1, 50))
def test_a_perf_map_reads_the_same_however_it_was_written(rows, style, step):
    assert loads(read(PerfMapReader(SETTING), typed(rows, style), step)) == rows


def test_a_name_cut_off_with_its_buffer_is_not_used():
    whole = b"1000 10 whole\n"
    assert loads(
        read(PerfMapReader(SETTING), whole + b"2000 10 cut".rjust(4096 - len(whole)), 99)
    ) == [(0x1000, 16, b"whole")]


@given(st.lists(names, min_size=1, max_size=6), styles, st.booleans())
def test_a_listing_reads_the_same_however_it_was_written(symbols, style, with_sizes):
    rows = [(256 * n + 256, *[128] * with_sizes, b"T", name) for n, name in enumerate(symbols)]
    table = Listing(typed(rows, style)).table(256 * len(rows) + 256)
    starts = np.array([row[0] for row in rows], np.uint64)
    assert [symbol.name for symbol in table.lookup(starts + np.uint64(127))] == symbols
    assert all(bool(symbol) != with_sizes for symbol in table.lookup(starts + np.uint64(128)))
    assert table.lookup(np.array([255, 256 * len(rows) + 256], np.uint64)) == [None, None]


@given(
    st.lists(
        st.tuples(
            st.integers(1, 40),
            st.sampled_from(b"tTdA"),
            names.map(lambda n: n.split()[0]) | st.just(b"$x"),
        )
    ),
    st.sampled_from([8, 16]),
    st.sets(st.integers(0, 50), min_size=1),
)
@example([(1, ord("t"), b"first"), (2, ord("t"), b"second")], 8, {1})
def test_the_short_way_through_kallsyms_gives_the_same_symbols(rows, width, wanted):
    content = b"".join(b"%0*x %c %s\n" % (width, *row) for row in rows)
    addresses = np.array(list(wanted), np.uint64)
    short, whole = Kallsyms(content).before(addresses), Listing(content)
    assert short.table(45).lookup(addresses) == whole.table(45).lookup(addresses)


def jitdump(rows, order="<"):
    data = struct.pack(order + "6I2Q", 0x4A695444, 1, 40, 62, 0, 1, 0, 0)
    for index, (start, size, name) in enumerate(rows):
        lines = struct.pack(order + "3Q2i", start, 1, start + 64, 7, 0) + b"file\0"
        load = struct.pack(order + "2I4Q", 1, 1, start, start, size, index) + name + b"\0"
        for kind, body in (2, lines), (99, b"unknown"), (0, load):
            data += struct.pack(order + "IIQ", kind, 16 + len(body), index) + body
    return data


def collector_log(rows):
    bodies = (
        struct.pack("<Q5I4x2I", a, size, n, 1, len(name), 4, size, 7) + name + b"file"
        for n, (a, size, name) in enumerate(rows)
    )
    return b"".join(struct.pack("<IIQ", 1, 16 + len(body), 5) + body for body in bodies)


@given(methods, st.integers(1, 200))
@pytest.mark.parametrize(
    ("reader", "write"),
    [
        (JitdumpReader, jitdump),
        (JitdumpReader, lambda rows: jitdump(rows, ">")),
        (CollectorReader, collector_log),
    ],
)
def test_announcements_read_back_in_whatever_pieces(reader, write, rows, step):
    events = read(reader(SETTING), write(rows), step)
    assert loads(events) == rows
    assert all((e.load.lines or lines_of(e.load))[0] == (0, b"file", 7) for e in events)


@pytest.mark.parametrize(("size", "is_behind"), [(4095, False), (4096, True), (8192, True)])
def test_a_jitdump_of_whole_records_may_have_more_in_its_writers_buffer(size, is_behind):
    parser = JitdumpReader(SETTING)
    data = jitdump([(64, 8, b"f" * (size - len(jitdump([(64, 8, b"")]))))])
    assert len(list(parser.feed(data, WINDOW))) == 1
    assert parser.is_behind == is_behind


@given(methods.filter(bool), st.integers())
@pytest.mark.parametrize(
    ("reader", "write"),
    [
        (JitdumpReader, jitdump),
        (CollectorReader, collector_log),
        (GdbReader, jitdump),
        (PerfMapReader, jitdump),
    ],
)
def test_damage_to_announcements_spares_what_came_before(reader, write, rows, seed):
    sound, parser = write(rows), reader(SETTING)
    events = []
    with suppress(DamagedFile):
        for data in (sound, damaged(write(rows * 2)[len(sound) :], seed)):
            events.extend(parser.feed(data, WINDOW))
        events.extend(parser.finish(WINDOW))
    assert loads(events[: len(rows)]) == (
        rows if reader in (JitdumpReader, CollectorReader) else []
    )


@given(st.lists(st.binary(max_size=50), min_size=1, max_size=5), st.integers())
def test_a_damaged_stream_yields_only_chunks_that_were_written(payloads, seed):
    frames = b"".join(chunks.frame(chunks.pack(Chunk.SAMPLES, payload)) for payload in payloads)
    found = []
    with suppress(DamagedFile):
        for chunk, _ in chunks.read_frames(io.BytesIO(damaged(frames, seed))):
            found.append(chunks.unpack(chunk))
    assert found == payloads[: len(found)]


@given(st.sampled_from([1, 3, 4, 7, 10]), st.integers(0, 0xFFFF), st.binary(max_size=120))
def test_a_side_band_record_parses_or_is_too_short(kind, misc, body):
    try:
        side_band.parse(struct.pack("<IHH", kind, misc, 8 + len(body)) + body, 0)
    except struct.error:
        assert len(body) < 60


@given(st.binary(max_size=40), st.integers(0, 300))
def test_any_unwind_program_gives_a_rule_that_c_can_hold(program, offset):
    rule = Rules(Entry(0, 300, Common(1, -8, 0, False, False, b"\x0c\x07\x08"), program)).at(offset)
    places = [rule.cfa, *(place for _, place in rule.saves)] if rule else []
    assert len(places) <= 34
    assert all(0 <= place.base < 256 and abs(place.offset) < 2**31 for place in places)


@pytest.mark.parametrize(
    ("compiler", "flags"),
    [
        ("cc", ()),
        ("cc", ("-c",)),
        ("cc", ("-m32", "-nostdlib")),
        ("aarch64-linux-gnu-gcc", ()),
        ("aarch64-linux-gnu-gcc", ("-mbig-endian", "-nostdlib")),
    ],
)
def test_a_damaged_elf_costs_only_its_names(compile_c, tmp_path, compiler, flags):
    source = (
        "int far(int); static int near(int x) { return far(x) + 1; } int open(int x) { return "
        "near(x) * near(3); }"
    )
    path = compile_c(source, *SHARED, "-fno-inline", *flags, compiler=compiler, name="lib.so")
    file, content = ElfFile(path), path.read_bytes()
    with path.open("rb") as opened:
        module = Module(Kind.FILE, b"/elsewhere/lib.so", identity_of(opened.fileno()))
    code = [(n, s) for n, s in enumerate(file.sections) if s.flags & 4 and s.size]
    offsets = np.concatenate(
        [np.arange(s.offset, s.offset + s.size, 4, dtype=np.uint64) for _, s in code]
    )
    if file.is_relocatable:
        module = Module(
            Kind.JIT,
            load=CodeLoad(Way.ITT, 99, object_identity=module.identity, section=code[0][0]),
        )
        offsets -= offsets[0]
    spots = [
        (0, 400),
        *[(len(content) - 64 * len(file.sections), 64 * len(file.sections))] * 9,
        *((s.offset, s.size) for s in file.sections),
    ]

    def names_in(data):
        search = new_search(SearchSettings(), tmp_path, tmp_path / "cache")
        search.places.own_files.write(file.identity, 0, data)
        namer = Namer(search)
        functions = namer.functions(module, offsets)
        assert all(f.explanation < 0 or f.name.startswith(f"{module.name}+0x") for f in functions)
        for offset in offsets[::5].tolist():
            Unwinder(search).rule(module, offset)
        with suppress(DamagedFile):
            relocation.linked(ElfFile(path, data))
        return {function.name for function in functions}

    assert {"near", "open", *["far@plt"] * (not file.is_relocatable)} <= names_in(content)
    outcomes = {"near" in names_in(damaged(content, seed, spots)) for seed in range(150)}
    assert outcomes == {True, False}


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(0, 30), st.none() | st.integers(1, 3))))
def test_intervals_behave_like_painting_an_array(monkeypatch, strokes):
    monkeypatch.setattr("cardprof.results.decode.intervals._BLOCK_RANGES", 2)
    intervals, cells = Intervals(), [None] * 31
    for start, end, value in strokes:
        earlier, earlier_cells = intervals.copy(), list(cells)
        intervals.put(start, end, value)
        cells[start:end] = [value] * max(end - start, 0)
        assert [earlier.at(n)[2] for n in range(31)] == earlier_cells
    for address in range(31):
        start, end, value = intervals.at(address)
        assert start <= address < end and set(cells[start:end]) == {value}


@given(st.integers(0, 10**15), st.floats(-500e-6, 500e-6), st.randoms(use_true_random=True))
def test_a_cards_offset_and_drift_are_found_within_the_stated_error(
    tmp_path, offset, drift, chance
):
    def on_card(host_ns):
        return round(offset + host_ns * (1 + drift))

    moments = range(10**12, 10**12 + 10**11, 2 * 10**9)
    trips = [
        (t - chance.randrange(10**4, 10**6), on_card(t), t + chance.randrange(10**4, 10**6))
        for t in moments
    ]
    (tmp_path / "clock").write_bytes(b"".join(ROUND_TRIP.pack(*trip) for trip in trips))
    fit = ClockFit.read(tmp_path / "clock")
    assert max(abs(fit.to_host_ns(on_card(t)) - t) for t in moments) <= fit.error_ns < 3 * 10**6


def test_dwarf_is_passed_over_only_where_it_has_no_lines(compile_c):
    described = compile_c("int described(void) { return 1; }", "-c", name="described.o")
    source = "int described(void); int main(void) { return described(); }"
    path = compile_c(source, "-g0", described, name="mixed")
    symbols = {s.name: s.start for s in functions_of(ElfFile(path), elf_file.SHT_SYMTAB).all()}
    main, other = (np.array([symbols[name]], np.uint64) for name in (b"main", b"described"))
    assert are_outside_all_units(ElfFile(path), main)
    assert not are_outside_all_units(ElfFile(path), other)

    content, choose, answers = path.read_bytes(), random.Random(1), set()
    listed = ElfFile(path).section(b".debug_aranges")
    for _ in range(200):
        changed = bytearray(content)
        changed[listed.offset + choose.randrange(listed.size)] ^= 1 << choose.randrange(8)
        answers.add(are_outside_all_units(ElfFile(path, bytes(changed)), main))
    assert answers == {True, False}  # Some damage is harmless, and none raises.

    tool("objcopy", "--remove-section=.debug_aranges", described, unlisted := f"{described}.o")
    third = compile_c("int third(void) { return 3; }", "-c", name="third.o")
    path = compile_c(source, "-g0", unlisted, third, name="unlisted")
    assert not are_outside_all_units(ElfFile(path), np.array([1], np.uint64))
