"""Remembers the unwind entries that stacks needed, so that they can be unwound without the file."""

from bisect import bisect_right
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


class KeptAnswers:
    """What one module's unwind tables and machine code said, by offset.

    `table_count` is the `Unwinder.table_count` of the best files that answered.
    """

    def __init__(self, stored: _Stored) -> None:
        self.table_count, self.has_changed = stored.table_count, False
        self._key = stored.key
        self._answers: dict[int, Answer] = {
            offset: (stored.entries[number], address) for offset, number, address in stored.answers
        }
        self._readings = {
            (offset, question): reading
            for offset, question, reading in stored.readings
            if not reading.rule or can_apply(reading.rule)
        }

    def get(self, offset: int) -> Answer | None:
        """Returns the answer for this offset, or for another in the same entry."""
        if (exact := self._answers.get(offset)) and exact[0]:
            return exact
        starts, entries = self._by_start
        if after := bisect_right(starts, offset):
            entry = entries[after - 1]
            if (address := entry.start + offset - starts[after - 1]) < entry.end:
                return entry, address
        return exact

    @cached_property
    def _by_start(self) -> tuple[list[int], list[Entry]]:
        """The entries that earlier builds kept, with the offsets at which they start, in order."""
        by_start = {
            offset - (address - entry.start): entry
            for offset, (entry, address) in self._answers.items()
            if entry
        }
        starts = sorted(by_start)
        return starts, [by_start[start] for start in starts]

    def put(self, table_count: int, offset: int, answer: Answer) -> None:
        self._answers[offset] = answer
        self.table_count = max(table_count, self.table_count)
        self.has_changed = True

    def reading(self, offset: int, question: int) -> Reading:
        return self._readings.get((offset, question), _NOTHING)

    def put_reading(self, offset: int, question: int, reading: Reading) -> None:
        self._readings[offset, question] = reading
        self.has_changed = True

    def stored(self) -> _Stored:
        numbers: dict[Entry | None, int] = {}
        rows = [
            (offset, numbers.setdefault(entry, len(numbers)), address)
            for offset, (entry, address) in self._answers.items()
        ]
        readings = [(*place, reading) for place, reading in self._readings.items()]
        return _Stored(self._key, self.table_count, list(numbers), rows, readings)


class KeptEntries:
    """The kept answers of all a card's modules. Without a folder, nothing is saved."""

    def __init__(self, folder: Path | None) -> None:
        self._path = folder / "unwind" if folder else None
        self._modules: dict[bytes, KeptAnswers] | None = None  # By key, once they are needed.

    def of(self, module: Module) -> KeptAnswers:
        if self._modules is None:
            self._modules = self._read()
        if (key := module.key) not in self._modules:
            self._modules[key] = KeptAnswers(_Stored(key, 0, [], []))
        return self._modules[key]

    def _read(self) -> dict[bytes, KeptAnswers]:
        with suppress(OSError, IndexError, msgspec.DecodeError):
            content = self._path.read_bytes() if self._path else b"[]"
            return {m.key: KeptAnswers(m) for m in msgspec.json.decode(content, type=list[_Stored])}
        return {}

    def save(self) -> None:
        modules = list((self._modules or {}).values())
        if not (self._path and any(module.has_changed for module in modules)):
            return
        stored = [m for m in map(KeptAnswers.stored, modules) if m.answers or m.readings]
        # JSON, because a number in an unwind table can be wider than MessagePack's.
        write_atomically(self._path, msgspec.json.encode(stored), durable=True)
        for module in modules:
            module.has_changed = False
