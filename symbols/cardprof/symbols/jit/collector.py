"""Reads the log in which cardprof's shims announce code. See agent/shims/log/code_log.h."""

import struct
from collections.abc import Iterator

from cardprof.common.errors import DamagedFile
from cardprof.symbols.jit import java
from cardprof.symbols.jit.events import (
    MAX_RECORD_BYTES,
    Event,
    KernelRun,
    Loaded,
    ReaderContext,
    Unloaded,
    Window,
)
from cardprof.symbols.jit.gdb import code_sections, without_addresses
from cardprof.symbols.model import CodeLoad, Way

_METHOD, _METHOD_UNLOAD, _OBJECT, _RANGE_UNLOAD, _GDB_OBJECT, _KERNEL_RUN = range(1, 7)
_HEAD = struct.Struct("<IIQ")
_METHOD_FIELDS = struct.Struct("<QIIIII4x")
_SECTION_FIELDS = struct.Struct("<4Q")


class CollectorReader:
    def __init__(self, context: ReaderContext) -> None:
        self.note = ""
        self._context = context
        self._buffer = bytearray()
        self._ranges: dict[int, dict[int, int]] = {}  # A method may be announced in several parts.
        self._method_at: dict[int, int] = {}
        self._busy_until_ns: dict[int, int] = {}  # By queue.
        self._java = java.JavaCode()

    def feed(self, data: bytes, window: Window) -> Iterator[Event]:
        self._buffer += data
        while len(self._buffer) >= _HEAD.size:
            kind, size, time_ns = _HEAD.unpack_from(self._buffer)
            if not _HEAD.size <= size <= MAX_RECORD_BYTES:
                raise DamagedFile("the program has overwritten it")
            if len(self._buffer) < size:
                return
            body = bytes(self._buffer[_HEAD.size : size])
            del self._buffer[:size]
            try:
                yield from self._record(kind, body, time_ns)
            except (struct.error, DamagedFile):
                self.note = "some of its announcements are damaged"

    def finish(self, window: Window) -> Iterator[Event]:
        return iter(())

    def _record(self, kind: int, body: bytes, time_ns: int) -> Iterator[Event]:
        if kind == _METHOD:
            yield self._method(body, time_ns)
        elif kind == _METHOD_UNLOAD:
            (method,) = struct.unpack("<I", body)
            for start, size in self._ranges.pop(method, {}).items():
                if self._method_at.get(start) == method:  # Not if another has replaced it.
                    yield Unloaded(time_ns, start, size)
        elif kind == _RANGE_UNLOAD:
            yield Unloaded(time_ns, *_SECTION_FIELDS.unpack_from(body)[:2])
        elif kind == _KERNEL_RUN:
            enqueued_ns, queue = struct.unpack_from("<QQ", body)
            start_ns = min(max(enqueued_ns, self._busy_until_ns.get(queue, 0)), time_ns)
            self._busy_until_ns[queue] = time_ns
            if name := body[16:]:
                yield KernelRun(start_ns, time_ns, CodeLoad(Way.LAUNCH, 0, name))
        elif kind in java.KINDS:
            yield from self._java.record(kind, body, time_ns)
        elif kind in (_OBJECT, _GDB_OBJECT):
            start, size, file_offset, object_size = _SECTION_FIELDS.unpack_from(body)
            rest = body[_SECTION_FIELDS.size :]
            image, code = rest[:object_size], rest[object_size:]
            sections = [(n, s) for n, s in code_sections(image) if s.size == size]
            fitting = [n for n, s in sections if s.offset == file_offset or len(sections) == 1]
            if not fitting:
                raise DamagedFile("the announced section is not in the object")
            if kind == _GDB_OBJECT:
                image = without_addresses(image)
            identity = self._context.keep_object(image)
            way = Way.ITT if kind == _OBJECT else Way.GDB
            load = CodeLoad(way, size, code=code, object_identity=identity, section=fitting[0])
            yield Loaded(time_ns, start, load)

    def _method(self, body: bytes, time_ns: int) -> Loaded:
        start, size, method, line_count, name_size, file_size = _METHOD_FIELDS.unpack_from(body)
        at = _METHOD_FIELDS.size + 8 * line_count
        table = list(struct.iter_unpack("<II", body[_METHOD_FIELDS.size : at]))
        name, file = body[at : at + name_size], body[at + name_size : at + name_size + file_size]
        # iJIT gives where each line's code ends.
        table.sort(key=lambda row: row[0])
        starts = [0, *(end for end, _ in table)]
        lines = [(offset, file, line) for offset, (_, line) in zip(starts, table, strict=False)]
        if table:
            lines.append((starts[-1], b"", 0))
        self._ranges.setdefault(method, {})[start] = size
        self._method_at[start] = method
        code = body[at + name_size + file_size :]
        return Loaded(time_ns, start, CodeLoad(Way.IJIT, size, name, code, lines))
