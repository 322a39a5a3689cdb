"""Reads what a module's machine code shows of its frames, where unwind tables say nothing."""

from collections.abc import Callable
from functools import cached_property, lru_cache

from cardprof.symbols.unwind import arm64, returns
from cardprof.symbols.unwind.inference import Inference
from cardprof.symbols.unwind.kept import Reading
from cardprof.symbols.unwind.returns import BYTES_AFTER, BYTES_BEFORE, Call

ARCHITECTURES = ("x86_64", "aarch64")
_PAGE_BYTES, _OVERLAP_BYTES = 4096, 32
_KEPT_PAGES = 256
# How a PLT stub starts. It has a table, but leads to a function that may have none.
_X86_STUBS = (b"\xff\x25", b"\xf3\x0f\x1e\xfa\xff\x25", b"\xf3\x0f\x1e\xfa\xf2\xff\x25")


class CodeReader:
    """The code of one module, by offset. `read` returns so many of its `size` bytes from an offset.

    `table_start` and `keeps_frame_pointer` are as for `Inference`.
    """

    def __init__(
        self,
        architecture: str,
        read: Callable[[int, int], bytes],
        size: int,
        table_start: Callable[[int], int | None],
        keeps_frame_pointer: bool,
    ) -> None:
        self._architecture, self._size, self._table_start = architecture, size, table_start
        self._keeps_frame_pointer = keeps_frame_pointer
        self._calls_to: dict[int, Call] = {}  # By callee.
        self._page = lru_cache(_KEPT_PAGES)(
            lambda start: read(start, min(_PAGE_BYTES + _OVERLAP_BYTES, size - start))
        )

    def reading(self, offset: int, is_return: bool, has_table: bool) -> Reading:
        """Returns what the code shows at a location. A return address is one byte further on."""
        if has_table and not is_return:
            return Reading()
        address = offset + 1 if is_return else offset
        start = max(address - BYTES_BEFORE, 0)
        before, after = self._bytes(start, address - start), self._bytes(address, BYTES_AFTER)
        if rule := returns.signal_rule(self._architecture, before, after):
            return Reading(rule=rule)
        if is_return and self._keeps_frame_pointer and not has_table:
            return Reading() if self._table_start(address) is None else Reading(Call.NONE)
        call = self._call(address, before) if is_return else Call.UNKNOWN
        if has_table or call == Call.NONE:
            return Reading(call)
        return Reading(call, self._inference.rule(address))

    def _call(self, address: int, before: bytes) -> Call:
        if self._architecture == "aarch64" and address % 4:
            return Call.NONE
        distance = returns.callee_distance(self._architecture, before)
        if distance is not None:
            if (callee := address + distance) not in self._calls_to:
                self._calls_to[callee] = self._call_to(callee)
            return self._calls_to[callee]
        if returns.ends_in_indirect_call(self._architecture, before):
            return Call.TO_ANYWHERE
        return Call.NONE

    def _call_to(self, callee: int) -> Call:
        if self._table_start(callee) != callee or self._bytes(callee, 8).startswith(_X86_STUBS):
            return Call.TO_ANYWHERE
        return Call.TO_TABLE

    @cached_property
    def _inference(self) -> Inference:
        machine = arm64.MACHINE
        if self._architecture == "x86_64":
            from cardprof.symbols.unwind import x86_64  # Its library is slow to import.

            machine = x86_64.MACHINE
        return Inference(machine, self._bytes, self._table_start, self._keeps_frame_pointer)

    def _bytes(self, offset: int, size: int) -> bytes:
        if not 0 <= offset < self._size:
            return b""
        inside = offset % _PAGE_BYTES
        return self._page(offset - inside)[inside : inside + size]
