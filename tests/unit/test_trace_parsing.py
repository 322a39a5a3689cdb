"""The trace's readers, on what no well-behaved shim writes, and its arithmetic."""

import ctypes
import os
import re
import struct
import tempfile
from pathlib import Path
from unittest.mock import patch

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from cardprof.agent.system_calls import memory_file
from cardprof.agent.tracing.trace_log import TraceLog
from cardprof.analysis.select.span_labels import SEVERAL, LabelledSpans, Moments
from cardprof.proto.raw_pb2 import Header, Trace
from cardprof.results.index.seal import Checksums
from cardprof.results.index.summary import Summary, Thread
from cardprof.results.pauses import Pauses
from cardprof.results.process_history import ProcessHistory
from cardprof.results.python.codes import PythonCodes
from cardprof.results.trace import records, slices, tables
from cardprof.results.trace.arrays import innermost
from cardprof.results.trace.commands import offsets_ns
from cardprof.results.trace.errors import error_name
from cardprof.results.trace.indexer import TraceIndexer
from cardprof.results.trace.stacks import Tree
from cardprof.symbols.search.store import ResultFiles
from cardprof.vendors.nvidia.trace import Problem
from support import needs

SMALL = st.integers(0, 12)
WORD, LONG = (SMALL | st.integers(0, 2**bits - 1) for bits in (32, 64))
TIME = st.integers(100, 200) | LONG
EVENTS = st.tuples(
    st.integers(0, 17), SMALL, st.booleans(), WORD, TIME, LONG | TIME, WORD, WORD
).map(lambda fields: struct.pack("<BBHIQQII", *fields))
COMMANDS = st.tuples(SMALL, st.integers(0, 4), *[WORD] * 5, LONG, *[TIME] * 6, *[LONG] * 3).map(
    lambda fields: struct.pack("<BB2x5I10Q16x", *fields)
)
TEXTS = st.tuples(SMALL, st.binary(max_size=9), SMALL, st.booleans()).map(
    lambda f: struct.pack("<4I", f[0], len(f[1]) + f[2] * f[3], f[2] * f[3], len(f[1])) + f[1]
)
STACKS = st.tuples(SMALL, SMALL, TIME, st.integers(0, 4), st.lists(LONG, max_size=6)).map(
    lambda f: struct.pack(f"<IIQII{len(f[4])}Q", *f[:3], len(f[4]) // 2, f[3], *f[4])
)
PARTS = st.one_of(
    st.builds(Trace, lane=st.just(lane), tid=SMALL, data=st.lists(each, max_size=12).map(b"".join))
    for lane, each in ((0, EVENTS), (1, COMMANDS), (2, TEXTS), (4, STACKS))
) | st.builds(Trace, lane=SMALL, data=st.binary(max_size=200), pid=WORD, opened_ns=LONG)
SPANS = st.lists(st.tuples(st.integers(0, 30), st.integers(0, 15), st.integers(1, 3)), max_size=25)


@given(st.lists(PARTS, max_size=8), st.sampled_from(["", "opencl", "cuda"]), st.booleans())
def test_any_records_give_sound_tables(parts, api, is_sliced):
    size = 0 if is_sliced else slices.SLICE_BYTES
    with tempfile.TemporaryDirectory() as name, patch.object(slices, "SLICE_BYTES", size):
        folder, summary = Path(name), Summary(start_ns=100, duration_ns=100)
        files, pauses = ResultFiles(folder / "files"), Pauses(Summary())
        pauses.start(Header())
        indexer = TraceIndexer(
            folder / "trace", summary, files, ProcessHistory(), pauses, Checksums()
        )
        for part in [Trace(seen_ns=200, api=api), *parts]:
            indexer.describe(part)
        indexer.end()
        for part in parts:
            indexer.add(part)
        nodes = [0, 1]

        def extend(parents, locations, bounds):
            assert len(bounds) == len(parents) + 1 and bounds[-1] == len(locations)
            nodes.extend(parents)
            return np.arange(len(nodes) - len(parents), len(nodes))

        tree = Tree(lambda module, offset: 1, extend, lambda image: None, PythonCodes())
        indexer.finish(tree)
        trace = tables.Trace(folder / "trace")
        assert trace.is_sound(len(nodes), location_count=2)
        for table in map(trace.table, tables.SCHEMAS):
            assert (table["start"] <= table["end"]).all() and (table["start"] >= 0).all()


@given(st.lists(st.tuples(st.integers(0, 400), st.binary(min_size=1, max_size=16)), max_size=20))
def test_the_agent_reads_no_more_than_a_scribbled_log_holds(scribbles):
    file = memory_file(b"log")
    os.pwrite(file, struct.pack("2Q", 0x3165636172747063, 4), 0)
    for block in range(4):
        os.pwrite(file, struct.pack("BB2xII4xQ", 2 + block % 2, 0, 64, 1, block), 64 + 64 * block)
    log = TraceLog(file)
    assert [len(data) for _, _, data in log.read()] == [64] * 4
    for offset, data in scribbles:
        os.pwrite(file, data, offset)
        assert all(
            lane in Trace.Lane.values() and len(data) <= 65536 for lane, _, data in log.read()
        )
    assert not list(log.read())
    log.close()


@given(SPANS)
def test_a_moment_belongs_to_the_span_that_started_last(spans):
    starts, lengths, _ = np.array(spans, np.int64).reshape(-1, 3).T
    for time, found in enumerate(innermost(starts, starts + lengths, np.arange(50))):
        holding = [(start, -length) for start, length, _ in spans if start <= time < start + length]
        assert (None if found < 0 else (starts[found], -lengths[found])) == max(
            holding, default=None
        )


@given(SPANS)
def test_no_kernel_gets_a_moment_that_it_shares_with_another(spans):
    starts, lengths, labels = np.array(spans, np.int64).reshape(-1, 3).T
    threads, values = [Thread(1, 1, "", "")], [(None,), (1,), (2,), (3,)]
    kernels = LabelledSpans(
        starts, starts + lengths, labels * 0, labels, values, threads, False, False
    )
    numbers, names = kernels.label(Moments(np.arange(50), np.zeros(50, int), threads))
    for time, number in enumerate(numbers):
        running = {label for start, length, label in spans if start <= time < start + length}
        assert names[number][0] == (SEVERAL if len(running) > 1 else min(running, default=None))


@given(st.floats(-200e-6, 200e-6), st.integers(-(10**18), 10**18), st.integers(0, 99))
def test_a_drifting_clock_is_followed(drift, offset_ns, seed):
    random = np.random.default_rng(seed)
    enqueued = np.arange(1000) * 10**7
    # One call in ten is held up for a millisecond before the device stamps it.
    queued = enqueued + 1000 + 10**6 * (random.random(1000) < 0.1)
    on_device = [offset_ns + (t * (1 + drift)).astype(np.int64) for t in (queued, queued + 5000)]
    found = on_device[0] + offsets_ns(enqueued, *on_device, queued + 9000)
    assert (found >= enqueued).all() and abs(found - queued).max() < 50_000


def test_includes_are_found_in_any_text(compile_c, tmp_path):
    source = str(needs.ROOT / "agent/shims/opencl/includes.c")
    library = ctypes.CDLL(compile_c(source, "-shared", "-fPIC"))
    (header := tmp_path / "a b/self.h").parent.mkdir()
    header.write_text('#include "self.h"\n#include <../a b/self.h>')
    words = st.sampled_from(["#", "include", '"', "<", ">", " ", "\n", "-I", "self.h", "/", "x"])
    texts = st.lists(words, max_size=20).map("".join)

    @given(texts, texts)
    def check(text, options):
        found = []
        callback = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_char_p)
        library.find_includes(
            f'{text}\n#include "self.h"\n{text}'.encode(),
            f'-I "{header.parent}" {options}'.encode(),
            callback(lambda _, path: found.append(path)),
            None,
        )
        assert found == [bytes(header)]

    check()


def test_error_names_are_khronoss():
    header = needs.file("/usr/include/CL/cl.h").read_text().partition("/* cl_bool */")[0]
    codes = re.findall(r"#define (CL_\w+) +(-\d+)\n", header)
    assert len(codes) > 60 and all(error_name(int(code)) == name for name, code in codes)


def test_the_records_are_laid_out_as_the_shims_write_them(compile_c):
    renamed = {"time": "monotonic_ns", "enqueued": "enqueued_ns", "seen": "seen_ns"}
    renamed |= {n: f"device_ns[{i}]" for i, n in enumerate(("queued", "submitted", "start", "end"))}
    claims = [f"EVENT_{kind.name} == {kind}" for kind in records.Kind]
    claims += [f"CALL_{kind.name} == {kind}" for kind in records.CallType]
    claims += [f"SAMPLES_{fate.name} == {fate}" for fate in records.Fate]
    claims += [f"PROBLEM_{problem.name} == {problem}" for problem in Problem]
    claims.append("sizeof(struct trace_header) == 64 && offsetof(struct trace_header, api) == 33")
    claims += [f"PART_{part.name} == {part}" for part in records.Part]
    claims += [f"COUNTER_{kind.name} == {kind}" for kind in records.CounterType]
    claims += [f"SPAN_{kind.name} == {kind}" for kind in list(records.SpanType)[:-1]]
    claims += [f"{purpose.name} == {purpose}" for purpose in records.Purpose]
    for name, layout in (("event", records.EVENT), ("command", records.COMMAND)):
        claims.append(f"sizeof(struct trace_{name}) == {layout.itemsize}")
        for field, (_, offset) in layout.fields.items():
            claims.append(f"offsetof(struct trace_{name}, {renamed.get(field, field)}) == {offset}")
    source = "".join(f'_Static_assert({claim}, "");\n' for claim in claims)
    flags = (f"-I{needs.ROOT}/agent/shims", "-include", "cuda/library.h", "-c")
    assert compile_c(source, *flags).exists()
