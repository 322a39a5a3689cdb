"""Reads perf maps, whose lines are START SIZE NAME, with the numbers in hex."""

import re
from collections.abc import Iterator

from cardprof.common.text import counted
from cardprof.symbols.jit.events import Appeared, Event, ReaderContext, Window
from cardprof.symbols.model import CodeLoad, Way

_LINE = re.compile(
    rb"(?:\xef\xbb\xbf)?\s*(?:0x)?([0-9a-f]{1,16})[ \t]+(?:0x)?([0-9a-f]{1,16})[ \t]+(\S.*)", re.I
)
_MAX_LINE_BYTES = 1 << 16
_STDIO_BLOCK = 4096


class PerfMapReader:
    def __init__(self, context: ReaderContext) -> None:
        self.note = ""
        self._rest = b""
        self._size = self._malformed = 0
        self._has_code = self._has_zeros = False

    def feed(self, data: bytes, window: Window) -> Iterator[Event]:
        self._size += len(data)
        self._has_zeros |= b"\0" in data
        *lines, rest = (self._rest + data).replace(b"\r", b"\n").split(b"\n")
        self._rest = rest[:_MAX_LINE_BYTES]
        for line in lines:
            if match := _LINE.match(line):
                self._has_code = True
                name = match[3][:_MAX_LINE_BYTES].rstrip()
                load = CodeLoad(Way.PERF_MAP, int(match[2], 16), name)
                yield Appeared(window, int(match[1], 16), load, may_be_delayed=True)
            elif line.strip():
                self._malformed += 1
                self.note = f"{counted(self._malformed, 'line')} did not read as START SIZE NAME"

    def finish(self, window: Window) -> Iterator[Event]:
        # An editor may leave out the last line end. A killed program stops at a block's end
        # instead, and then its last name may be only the start of one.
        if self._size % _STDIO_BLOCK and _LINE.match(self._rest):
            yield from self.feed(b"\n", window)
        if not self._has_code and (self._malformed or self._rest.strip()):
            self.note = "no line of it could be read as START SIZE NAME"
            if self._has_zeros:
                self.note += "; if it is in UTF-16, save it as UTF-8"
