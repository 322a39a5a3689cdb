"""The records of the JVMTI agent become loads with the right names, lines and times."""

import struct
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cardprof.common.errors import DamagedFile
from cardprof.symbols.jit.events import Unloaded
from cardprof.symbols.jit.java import KINDS, JavaCode

LOAD, UNLOAD = KINDS
SECOND = 1_000_000_000


def load_record(start, texts=(b"", b"Interpreter", b"", b""), rows=(), size=64):
    fields = struct.pack("<QII4I", start, size, len(rows), *map(len, texts))
    return b"".join([fields, *(struct.pack("<II", *row) for row in rows), *texts, bytes(size)])


@pytest.mark.parametrize(
    ("holder", "signature", "name"),
    [
        (b"LTop;", b"()V", b"void Top.f()"),
        (b"La/B$C;", b"(I[[JLa/L;Z)[La/I;", b"a.I[] a.B$C.f(int, long[][], a.L, boolean)"),
        (b"La/B$$Lambda.0x01;", b"(D)F", b"float a.B$$Lambda/0x01.f(double)"),
    ],
)
def test_methods_are_named_as_in_the_jvms_perf_map(holder, signature, name):
    (event,) = JavaCode().record(LOAD, load_record(4096, (holder, b"f", signature, b"")), 1)
    assert event.load.name == name


def test_a_line_covers_the_code_before_its_offset():
    record = load_record(4096, (b"La/b/C;", b"f", b"()V", b"C.java"), [(16, 7), (40, 9)])
    (event,) = JavaCode().record(LOAD, record, 1)
    assert event.load.lines == [(0, b"a/b/C.java", 7), (16, b"a/b/C.java", 9), (40, b"", 0)]


def test_a_load_starts_before_its_record_but_never_while_other_code_was_there():
    code = JavaCode()

    def loaded_at(start, seconds):
        (event,) = code.record(LOAD, load_record(start), int(seconds * SECOND))
        return event.time_ns / SECOND

    assert loaded_at(0x1000, 10) == 10
    assert loaded_at(0x2000, 10.5) == 10  # The JVM had not started before.
    assert loaded_at(0x3000, 20) == 19
    unloads = list(code.record(UNLOAD, struct.pack("<Q", 0x3000), 30 * SECOND))
    assert unloads == [Unloaded(30 * SECOND, 0x3000, 64)]
    assert loaded_at(0x3020, 30.25) == 30
    assert loaded_at(0x3020, 40) == 40  # No unload says since when the address was free.


@given(st.lists(st.binary(max_size=20), min_size=4, max_size=4), st.integers(0, 200))
def test_a_record_is_read_whole_or_refused(texts, length):
    record = load_record(4096, texts, [(8, 1)])
    events = []
    with suppress(DamagedFile, struct.error):
        events += JavaCode().record(LOAD, record[:length], 1)
    assert [event.load.code for event in events] == ([bytes(64)] if length >= len(record) else [])
