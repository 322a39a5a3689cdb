"""Reads jitdump, as Linux's tools/perf/Documentation/jitdump-specification.txt defines it."""

import struct
from collections.abc import Iterator
from contextlib import suppress

from cardprof.common.errors import DamagedFile
from cardprof.symbols.jit.events import (
    MAX_RECORD_BYTES,
    Appeared,
    Event,
    Loaded,
    ReaderContext,
    Unloaded,
    Window,
)
from cardprof.symbols.model import CodeLoad, Way

HEADER_BYTES = 40
_ORDERS = {b"DTiJ": "<", b"JiTD": ">"}
_LOAD, _MOVE, _LINES, _CLOSE, _UNWIND = range(5)
_COUNTER_FLAG = 1
_STDIO_BLOCK_BYTES = 4096
# The specification gives each line the address of its code. V8, Dart and LLVM add the size of the
# ELF header that `perf inject` once put before the code.
_INJECT_SHIFT = 64
_MARK_OF_V8_AND_DART = 0xDEADBEEF  # In the header's padding.


def pid_in_header(head: bytes) -> int | None:
    order = _ORDERS.get(head[:4]) if len(head) >= HEADER_BYTES else None
    return struct.unpack_from(order + "I", head, 20)[0] if order else None


class JitdumpReader:
    def __init__(self, context: ReaderContext) -> None:
        self.note = ""
        self._context = context
        self._buffer = bytearray()
        self._size = 0
        self._order = ""
        self._uses_counter = False
        self._is_marked = False
        self._line_shift = _INJECT_SHIFT  # Until a table shows that this writer does not add it.
        self._shifted: list[CodeLoad] = []
        self._loads: dict[int, CodeLoad] = {}
        # These describe the load that follows them.
        self._lines: dict[int, bytes] = {}
        self._eh_frame = b""

    def feed(self, data: bytes, window: Window) -> Iterator[Event]:
        self._buffer += data
        self._size += len(data)
        if not self._order and not self._read_header():
            return
        while len(self._buffer) >= 16:
            kind, size, stamp = struct.unpack_from(self._order + "IIQ", self._buffer)
            if not 16 <= size <= MAX_RECORD_BYTES:
                raise DamagedFile("a record has an impossible size, so the rest was not read")
            if len(self._buffer) < size:
                return
            body = bytes(memoryview(self._buffer)[16:size])
            del self._buffer[:size]
            try:
                yield from self._record(kind, body, stamp, window)
            except (struct.error, ValueError):
                self.note = "some of its records are damaged"

    @property
    def is_behind(self) -> bool:
        """Whether the writer may have announcements that it has not yet written.

        A writer with a buffer, such as V8's, stops at a block's end. That is nearly always inside a
        record, but missing the other times would cost a second decoding.
        """
        return not self._order or bool(self._buffer) or self._size % _STDIO_BLOCK_BYTES == 0

    def finish(self, window: Window) -> Iterator[Event]:
        if self._buffer:
            raise DamagedFile("it ends in the middle of a record")
        return iter(())

    def _read_header(self) -> bool:
        if len(self._buffer) < HEADER_BYTES:
            return False
        if not (order := _ORDERS.get(bytes(self._buffer[:4]))):
            raise DamagedFile("it does not start like a jitdump")
        size, padding, flags = struct.unpack_from(order + "I4xI12xQ", self._buffer, 8)
        if not HEADER_BYTES <= size <= 4096:
            raise DamagedFile("its header has an impossible size")
        if len(self._buffer) < size:
            return False
        self._order, self._uses_counter = order, bool(flags & _COUNTER_FLAG)
        self._is_marked = padding == _MARK_OF_V8_AND_DART
        del self._buffer[:size]
        return True

    def _record(self, kind: int, body: bytes, stamp: int, window: Window) -> Iterator[Event]:
        if kind == _LINES:
            (start,) = struct.unpack_from(self._order + "Q", body)
            self._lines[start] = self._order.encode() + body
        elif kind == _UNWIND:
            size, header_size = struct.unpack_from(self._order + "QQ", body)
            self._eh_frame = body[24 : 24 + max(size - header_size, 0)]
        elif kind == _LOAD:
            start, size, index = struct.unpack_from(self._order + "16xQQQ", body)
            name, _, code = body[40:].partition(b"\0")
            load = CodeLoad(Way.JITDUMP, size, name, code[:size], eh_frame=self._eh_frame)
            load.jitdump_lines = self._lines.pop(start, b"")
            self._set_line_shift(load, start)
            self._loads[index], self._eh_frame = load, b""
            yield from self._placed(load, start, None, stamp, window)
        elif kind == _MOVE:
            old, new, index = struct.unpack_from(self._order + "16xQQ8xQ", body)
            if index in self._loads:
                yield from self._placed(self._loads[index], new, old, stamp, window)

    def _set_line_shift(self, load: CodeLoad, start: int) -> None:
        """Notes in the load how far its writer has shifted the addresses of its lines.

        LLVM has no mark in the header, but each of its tables begins at the first instruction. A
        table that begins elsewhere is another writer's, and then so were the dump's earlier ones.
        """
        if not self._line_shift or len(load.jitdump_lines) < 1 + 24:
            return
        first_offset = struct.unpack_from(self._order + "Q", load.jitdump_lines, 1 + 16)[0] - start
        if first_offset == _INJECT_SHIFT or (self._is_marked and first_offset > _INJECT_SHIFT):
            load.line_shift = _INJECT_SHIFT
            self._shifted.append(load)
            return
        self._line_shift = 0
        while self._shifted:
            self._shifted.pop().line_shift = 0

    def _placed(
        self, load: CodeLoad, start: int, old: int | None, stamp: int, window: Window
    ) -> Iterator[Event]:
        time_ns = self._context.sample_time_ns(stamp, self._uses_counter, window)
        if time_ns is None:
            self.note = (
                "its clock is not the samples' clock, so its times were ignored; stamp it with "
                "CLOCK_MONOTONIC, and give `perf record` the option `-k mono`"
            )
            yield Appeared(window, start, load, may_be_delayed=True)
            return
        if old is not None:
            yield Unloaded(time_ns, old, load.size)
        yield Loaded(time_ns, start, load)


def lines_of(load: CodeLoad) -> list[tuple[int, bytes, int]]:
    """Returns a load's table in the form of CodeLoad.lines.

    It is parsed only now, because the tables are long and most are never needed.
    """
    order = ">" if load.jitdump_lines.startswith(b">") else "<"
    body = load.jitdump_lines[1:]
    lines, at, file = [], 16, b""
    with suppress(struct.error, ValueError):  # A damaged table gives the lines before the damage.
        start, count = struct.unpack_from(order + "QQ", body)
        for _ in range(count):
            address, line = struct.unpack_from(order + "Qi", body, at)
            end = body.index(b"\0", at + 16)
            if (name := body[at + 16 : end]) not in (b"\xff", file):  # \xff means "as before".
                file = name
            if address >= start:
                lines.append((address - start, file, max(line, 0)))
            at = end + 1
    lines.sort(key=lambda row: row[0])
    return [(offset - load.line_shift, file, line) for offset, file, line in lines]
