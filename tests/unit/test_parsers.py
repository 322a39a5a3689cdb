"""Properties of the parsers that we wrote: sound input reads back, and damage is contained."""

import io
import random
import struct
from contextlib import suppress
from functools import partial
from itertools import product

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from cardprof.common import chunks, side_band
from cardprof.common.elf_identity import identity_of
from cardprof.common.errors import DamagedFile
from cardprof.common.side_band import Mapped
from cardprof.host.search_settings import SearchSettings
from cardprof.proto.raw_pb2 import Chunk, Mapping, Task
from cardprof.results.clock import ROUND_TRIP, ClockFit
from cardprof.results.decode.intervals import Intervals
from cardprof.results.result import new_search
from cardprof.symbols.dwarf.unit_ranges import are_outside_all_units
from cardprof.symbols.elf import elf_file, relocation
from cardprof.symbols.elf.elf_file import ElfFile
from cardprof.symbols.elf.listing import Kallsyms, Listing
from cardprof.symbols.elf.symbol_table import functions_of
from cardprof.symbols.jit.collector import CollectorReader
from cardprof.symbols.jit.events import ReaderContext, Window
from cardprof.symbols.jit.gdb import GdbReader
from cardprof.symbols.jit.jitdump import JitdumpReader, lines_of
from cardprof.symbols.jit.perf_map import PerfMapReader
from cardprof.symbols.model import CodeLoad, Kind, Module, Way
from cardprof.symbols.naming.namer import Namer
from cardprof.symbols.unwind.frame_table import Common, Entry
from cardprof.symbols.unwind.guidance import Question
from cardprof.symbols.unwind.rules import (
    FROM_CFA,
    IN_MEMORY,
    IS_VALUE,
    UNDEFINED,
    Place,
    Rule,
    Rules,
)
from cardprof.symbols.unwind.unwinder import Unwinder
from support.binaries import SHARED, tool
from support.damage import damaged

CONTEXT = ReaderContext(lambda image: "object", lambda stamp, is_counter, window: stamp)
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
    assert loads(read(PerfMapReader(CONTEXT), typed(rows, style), step)) == rows


def test_a_name_cut_off_with_its_buffer_is_not_used():
    whole = b"1000 10 whole\n"
    assert loads(
        read(PerfMapReader(CONTEXT), whole + b"2000 10 cut".rjust(4096 - len(whole)), 99)
    ) == [(0x1000, 16, b"whole")]


@given(st.lists(names, min_size=1, max_size=6), styles, st.booleans())
def test_a_listing_reads_the_same_however_it_was_written(symbols, style, with_sizes):
    size = [128] if with_sizes else []
    rows = [(256 * n + 256, *size, b"T", name) for n, name in enumerate(symbols)]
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
    events = read(reader(CONTEXT), write(rows), step)
    assert loads(events) == rows
    assert all((e.load.lines or lines_of(e.load))[0] == (0, b"file", 7) for e in events)


@pytest.mark.parametrize(("size", "is_behind"), [(4095, False), (4096, True), (8192, True)])
def test_a_jitdump_of_whole_records_may_have_more_in_its_writers_buffer(size, is_behind):
    parser = JitdumpReader(CONTEXT)
    data = jitdump([(64, 8, b"f" * (size - len(jitdump([(64, 8, b"")]))))])
    assert len(list(parser.feed(data, WINDOW))) == 1
    assert parser.is_behind == is_behind


def perf_map(rows):
    return b"".join(b"%x %x %s\n" % row for row in rows)


def gdb_objects(rows):
    """For each row, an ELF object with one section of code."""
    head = struct.pack("<4s2B10xHH20xQ12xHH", b"\x7fELF", 2, 1, 1, 62, 64, 1, 0)
    objects = (head + struct.pack("<II4Q24x", 0, 8, 6, start, 0, size) for start, size, _ in rows)
    return b"".join(struct.pack("<Q", len(image)) + image for image in objects)


@given(methods.filter(bool), st.integers())
@pytest.mark.parametrize(
    ("reader", "write"),
    [
        (JitdumpReader, jitdump),
        (CollectorReader, collector_log),
        (GdbReader, gdb_objects),
        (PerfMapReader, perf_map),
    ],
)
def test_damage_to_announcements_spares_what_came_before(reader, write, rows, seed):
    sound, parser = write(rows), reader(CONTEXT)
    events = []
    with suppress(DamagedFile):
        for event in parser.feed(sound + damaged(write(rows * 2)[len(sound) :], seed), WINDOW):
            events.append(event)
        events.extend(parser.finish(WINDOW))
    if reader is GdbReader:  # Its names stay in the objects.
        rows = [(start, size, b"") for start, size, _ in rows]
    assert loads(events[: len(rows)]) == rows


@given(st.lists(st.binary(max_size=50), min_size=1, max_size=5), st.integers())
def test_a_damaged_stream_yields_exactly_the_chunks_before_the_damage(payloads, seed):
    frames = [chunks.frame(chunks.pack(Chunk.SAMPLES, payload)) for payload in payloads]
    stream = damaged(b"".join(frames), seed)
    intact = max(n for n in range(len(frames) + 1) if stream.startswith(b"".join(frames[:n])))
    reader = chunks.read_frames(io.BytesIO(stream))
    assert [chunks.unpack(next(reader)[0]) for _ in range(intact)] == payloads[:intact]
    if stream == b"".join(frames[:intact]):
        assert list(reader) == []
    else:
        with pytest.raises(DamagedFile):
            next(reader)


def perf_record(kind, misc, body):
    """As perf_event_open(2) lays it out. A trailer follows, which the parser must not read."""
    return struct.pack("<IHH", kind, misc, 8 + len(body) + 16) + body + b"\xff" * 16


ids, words = st.integers(0, 2**32 - 1), st.integers(0, 2**64 - 1)


@given(ids, ids, ids, ids, names, words)
def test_task_records_read_back(pid, tid, parent_pid, parent_tid, name, time_ns):
    task = partial(Task, time_ns=time_ns, pid=pid, tid=tid)
    family = struct.pack("<4IQ", pid, parent_pid, tid, parent_tid, 0)
    naming = struct.pack("<II", pid, tid) + name + b"\0"
    parent = {"parent_pid": parent_pid, "parent_tid": parent_tid}
    for record, expected in (
        (perf_record(7, 0, family), task(kind=Task.FORK, **parent)),
        (perf_record(4, 0, family), task(kind=Task.EXIT, **parent)),
        (perf_record(3, 0, naming), task(kind=Task.NAME, name=name)),
        (perf_record(3, 1 << 13, naming), task(kind=Task.EXEC, name=name)),
        (perf_record(9, 0, family), None),
    ):
        assert side_band.parse(record, time_ns) == expected


@given(ids, words, words, words, words, st.binary(min_size=1, max_size=20))
def test_mapping_records_read_back(pid, start, size, offset, inode, build_id):
    place, path = struct.pack("<IIQQQ", pid, 0, start, size, offset), b"/lib/libm.so\0"
    mapping = partial(Mapping, pid=pid, start=start, size=size, file_offset=offset, path=path[:-1])
    by_inode, by_id = struct.pack("<8xQ8x", inode), struct.pack("<B3x20s", len(build_id), build_id)
    code, data = struct.pack("<II", 5, 0) + path, struct.pack("<II", 3, 0) + path
    for record, expected in (
        (perf_record(1, 0, place + path), Mapped(mapping())),
        (perf_record(1, 1 << 13, place + path), None),
        (perf_record(10, 0, place + by_inode + code), Mapped(mapping(), inode)),
        (perf_record(10, 1 << 14, place + by_id + code), Mapped(mapping(identity=build_id.hex()))),
        (perf_record(10, 1 << 13, place + by_inode + data), None),
    ):
        assert side_band.parse(record, 0) == expected


@pytest.mark.parametrize(("kind", "needed"), [(1, 32), (3, 8), (4, 16), (7, 16), (10, 60)])
def test_a_side_band_record_that_lacks_a_number_is_refused(kind, needed):
    record = perf_record(kind, 0, b"\x05" * needed)
    assert side_band.parse(record[: 8 + needed], 0) is not None
    for size in range(8 + needed):
        with pytest.raises(struct.error):
            side_band.parse(record[:size], 0)


X86_64_CIE = Common(1, -8, 0, False, False, b"\x0c\x07\x08")  # The CFA is rsp + 8.


@given(st.lists(st.tuples(st.integers(1, 63), st.integers(0, 15)), max_size=14))
def test_an_unwind_program_of_pushes_gives_each_instruction_its_rule(pushes):
    program, address, saves = b"", 0, {}
    expected = {0: Rule(Place(IS_VALUE, 7, 8), ())}
    for depth, (length, register) in enumerate(pushes, 2):
        # DW_CFA_advance_loc, DW_CFA_def_cfa_offset and DW_CFA_offset.
        program += bytes([0x40 | length, 0x0E, 8 * depth, 0x80 | register, depth])
        saves[register] = Place(IN_MEMORY, FROM_CFA, -8 * depth)
        expected[address + length - 1] = expected[address]
        address += length
        expected[address] = Rule(Place(IS_VALUE, 7, 8 * depth), tuple(sorted(saves.items())))
    rules = Rules(Entry(0, 1000, X86_64_CIE, program))
    assert {address: rules.at(address) for address in expected} == expected


def test_a_realigned_frame_may_keep_its_callers_stack_pointer_in_memory():
    """OpenSSL's assembly says `*(rsp + 40) + 8`. A saved register cannot have such an addend."""
    rule = Rules(Entry(0, 9, X86_64_CIE, b"\x0f\x05\x77\x28\x06\x23\x08")).at(0)
    assert rule == Rule(Place(IN_MEMORY, 7, 40), (), cfa_addend=8)
    rule = Rules(Entry(0, 9, X86_64_CIE, b"\x16\x03\x05\x77\x28\x06\x23\x08")).at(0)
    assert rule.saves == ((3, Place(UNDEFINED)),)


@given(st.binary(max_size=40))
@example(b"\x0e\x80\x80\x80\x80\x08")  # An offset of 2**31.
@example(b"\x0d\x80\x02")  # The register 256.
@example(b"\xa1\x01")  # It saves the register 33.
def test_junk_in_an_unwind_program_spares_earlier_rules_and_gives_none_that_c_cannot_hold(junk):
    rules = Rules(Entry(0, 300, X86_64_CIE, b"\x0e\x10\x41" + junk))
    assert rules.at(0) == Rule(Place(IS_VALUE, 7, 16), ())
    for rule in filter(None, map(rules.at, (1, 2, 64, 299))):
        assert all(register < 33 for register, _ in rule.saves)
        places = [rule.cfa, *(place for _, place in rule.saves)]
        assert all(0 <= place.base < 256 and abs(place.offset) < 2**31 for place in places)


@pytest.mark.parametrize(
    ("compiler", "flags"),
    [
        ("cc", ()),
        ("cc", ("-c",)),
        ("cc", ("-m32", "-nostdlib")),
        pytest.param("aarch64-linux-gnu-gcc", (), marks=pytest.mark.slow),
        pytest.param(
            "aarch64-linux-gnu-gcc", ("-mbig-endian", "-nostdlib"), marks=pytest.mark.slow
        ),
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
        search.places.result_files.write(file.identity, 0, data)
        namer = Namer(search)
        functions = namer.functions(module, offsets)
        assert all(f.explanation < 0 or f.name.startswith(f"{module.name}+0x") for f in functions)
        unwinder = Unwinder(search)
        unwinder.architecture = "x86_64" if compiler == "cc" else "aarch64"
        for offset, question in product(offsets[::5].tolist(), Question):
            unwinder.guidance(module, offset, question)
        with suppress(DamagedFile):
            relocation.linked(ElfFile(path, data))
        return {function.name for function in functions}

    expected = {"near", "open"} if file.is_relocatable else {"near", "open", "far@plt"}
    assert expected <= names_in(content)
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
