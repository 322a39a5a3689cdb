"""Remembers the unwind entries that stacks needed, so that they can be unwound without the file."""

from contextlib import suppress
from functools import cached_property
from pathlib import Path

import msgspec
from msgspec import Struct

from cardprof.common.atomic import write_atomically
from cardprof.symbols.model import Module
from cardprof.symbols.unwind.frame_table import Entry

# An entry and the address in it. Without an entry, the code was known to have none.
Answer = tuple[Entry | None, int]


class _Stored(Struct, array_like=True):
    key: bytes
    table_count: int
    entries: list[Entry | None]
    answers: list[tuple[int, int, int]]  # An offset, its entry's number, and its address.


class KeptEntries:
    """The answers that unwind tables gave, by module key and offset.

    Each module has the `Unwinder.table_count` of the best files that answered. Without a folder,
    nothing is saved.
    """

    def __init__(self, folder: Path | None) -> None:
        self._path = folder / "unwind" if folder else None
        self._has_changed = False

    @cached_property
    def _modules(self) -> dict[bytes, tuple[int, dict[int, Answer]]]:
        with suppress(OSError, IndexError, msgspec.DecodeError):
            content = self._path.read_bytes() if self._path else b"[]"
            return {
                m.key: (m.table_count, {o: (m.entries[n], address) for o, n, address in m.answers})
                for m in msgspec.json.decode(content, type=list[_Stored])
            }
        return {}

    def table_count(self, module: Module) -> int:
        return self._modules.get(module.key, (0, {}))[0]

    def get(self, module: Module, offset: int) -> Answer | None:
        return self._modules.get(module.key, (0, {}))[1].get(offset)

    def put(self, module: Module, table_count: int, offset: int, answer: Answer) -> None:
        earlier_count, answers = self._modules.get(key := module.key, (0, {}))
        answers[offset] = answer
        self._modules[key] = max(table_count, earlier_count), answers
        self._has_changed = True

    def save(self) -> None:
        if not (self._path and self._has_changed):
            return
        stored = []
        for key, (table_count, answers) in self._modules.items():
            numbers: dict[Entry | None, int] = {}
            rows = [
                (offset, numbers.setdefault(entry, len(numbers)), address)
                for offset, (entry, address) in answers.items()
            ]
            stored.append(_Stored(key, table_count, list(numbers), rows))
        # JSON, because a number in an unwind table can be wider than MessagePack's.
        write_atomically(self._path, msgspec.json.encode(stored), durable=True)
        self._has_changed = False
