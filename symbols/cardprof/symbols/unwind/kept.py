"""Remembers the unwind entries that stacks needed, so that they can be unwound without the file."""

from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec import Struct

from cardprof.common.atomic import write_atomically
from cardprof.symbols.model import Module
from cardprof.symbols.unwind.frame_table import Entry
from cardprof.symbols.unwind.returns import Call
from cardprof.symbols.unwind.rules import Rule, can_apply

# An entry and the address in it. Without an entry, the code was known to have none.
Answer = tuple[Entry | None, int]


class Reading(NamedTuple):
    """What the machine code at a location showed."""

    call: Call = Call.UNKNOWN
    rule: Rule | None = None  # For code without a table.
    starts_thread: bool = False


_NOTHING = Reading()


class _Stored(Struct, array_like=True):
    key: bytes
    table_count: int
    entries: list[Entry | None]
    answers: list[tuple[int, int, int]]  # An offset, its entry's number, and its address.
    readings: list[tuple[int, int, Reading]] = []  # By offset and question.


class _Kept(Struct):
    table_count: int
    answers: dict[int, Answer]
    readings: dict[tuple[int, int], Reading]


class KeptEntries:
    """The answers that unwind tables and machine code gave, by module key and offset.

    Each module has the `Unwinder.table_count` of the best files that answered. Without a folder,
    nothing is saved.
    """

    def __init__(self, folder: Path | None) -> None:
        self._path = folder / "unwind" if folder else None
        self._has_changed = False
        self._by_module: dict[Module, _Kept] = {}  # It spares making a key for each question.

    @cached_property
    def _modules(self) -> dict[bytes, _Kept]:
        with suppress(OSError, IndexError, msgspec.DecodeError):
            content = self._path.read_bytes() if self._path else b"[]"
            return {
                m.key: _Kept(
                    m.table_count,
                    {offset: (m.entries[n], address) for offset, n, address in m.answers},
                    {
                        (o, question): r
                        for o, question, r in m.readings
                        if not r.rule or can_apply(r.rule)
                    },
                )
                for m in msgspec.json.decode(content, type=list[_Stored])
            }
        return {}

    def _of(self, module: Module) -> _Kept:
        if module not in self._by_module:
            self._by_module[module] = self._modules.setdefault(module.key, _Kept(0, {}, {}))
        return self._by_module[module]

    def table_count(self, module: Module) -> int:
        return self._of(module).table_count

    def get(self, module: Module, offset: int) -> Answer | None:
        return self._of(module).answers.get(offset)

    def put(self, module: Module, table_count: int, offset: int, answer: Answer) -> None:
        kept = self._of(module)
        kept.answers[offset] = answer
        kept.table_count = max(table_count, kept.table_count)
        self._has_changed = True

    def reading(self, module: Module, offset: int, question: int) -> Reading:
        return self._of(module).readings.get((offset, question), _NOTHING)

    def put_reading(self, module: Module, offset: int, question: int, reading: Reading) -> None:
        self._of(module).readings[offset, question] = reading
        self._has_changed = True

    def save(self) -> None:
        if not (self._path and self._has_changed):
            return
        stored = []
        for key, kept in self._modules.items():
            if not (kept.answers or kept.readings):
                continue
            numbers: dict[Entry | None, int] = {}
            rows = [
                (offset, numbers.setdefault(entry, len(numbers)), address)
                for offset, (entry, address) in kept.answers.items()
            ]
            readings = [(*place, reading) for place, reading in kept.readings.items()]
            stored.append(_Stored(key, kept.table_count, list(numbers), rows, readings))
        # JSON, because a number in an unwind table can be wider than MessagePack's.
        write_atomically(self._path, msgspec.json.encode(stored), durable=True)
        self._has_changed = False
