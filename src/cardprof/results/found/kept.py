"""The names and lines that were found for one card, and how they join those of a new search."""

import logging
from collections.abc import Callable, Hashable, Iterator, Mapping
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec
import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from cardprof.results import checksummed
from cardprof.symbols.model import Function, Rank, SourceFrame

log = logging.getLogger(__name__)

Value = TypeVar("Value", bound=Hashable)
Offsets = NDArray[np.uint64]
Numbers = NDArray[np.uint32]


class Subject(Struct, Generic[Value], frozen=True):
    """One kind of value that is kept."""

    file_name: str
    value_type: Any
    is_found: Callable[[Value], bool]


NAMES = Subject[Function]("names", Function, lambda function: function.explanation < 0)
LINES = Subject[tuple[SourceFrame, ...]]("lines", tuple[SourceFrame, ...], bool)


class Locations(NamedTuple):
    """Some of an index's locations that have one module key."""

    key: bytes
    rows: NDArray[np.intp]
    offsets: Offsets


class _Entry(NamedTuple):
    rank: int
    offsets: Offsets
    numbers: Numbers  # For each offset, its place among the values.


class Kept(Generic[Value]):
    """The values of one subject, by module key and offset, with a rank for each module."""

    def __init__(self, subject: Subject[Value]) -> None:
        self._subject = subject
        self._values: list[Value] = []
        self._entries: dict[bytes, _Entry] = {}

    @classmethod
    def read(cls, subject: Subject[Value], folder: Path) -> "Kept[Value] | None":
        """Returns what `write` stored, or None if the file is missing or damaged."""
        kept, path = cls(subject), folder / subject.file_name
        shape = tuple[list[subject.value_type], dict[bytes, tuple[int, bytes, bytes]]]  # type: ignore[name-defined]
        try:
            kept._values, entries = msgspec.msgpack.decode(checksummed.read(path), type=shape)
            for key, (rank, offsets, numbers) in entries.items():
                entry = _Entry(rank, np.frombuffer(offsets, "<u8"), np.frombuffer(numbers, "<u4"))
                is_paired = len(entry.offsets) == len(entry.numbers)
                if not is_paired or entry.numbers.max() >= len(kept._values):
                    raise ValueError("its tables do not fit together")
                kept._entries[key] = entry
            if not all(map(subject.is_found, kept._values)):
                raise ValueError("it holds a value that was not found")
        except (OSError, ValueError, msgspec.DecodeError) as error:
            log.debug("cannot read %s: %s", path, error)
            return None
        return kept

    def at(self, key: bytes, offsets: Offsets) -> list[Value | None]:
        """Returns the value that is kept for each offset of a module, or None."""
        if not (entry := self._entries.get(key)):
            return [None] * len(offsets)
        number_at = dict(zip(entry.offsets.tolist(), entry.numbers.tolist(), strict=True))
        return [self._values[number_at[at]] if at in number_at else None for at in offsets.tolist()]

    def keys(self) -> set[bytes]:
        """Returns the keys of the modules whose kept values are from a complete source."""
        return {key for key, entry in self._entries.items() if entry.rank >= Rank.FULL}

    def drop(self, keys: set[bytes], start: int, end: int) -> None:
        """Forgets these modules' values from offset `start` up to `end`."""
        for key in keys & self._entries.keys():
            rank, offsets, numbers = self._entries.pop(key)
            if (stays := offsets - np.uint64(start) >= end - start).any():
                self._entries[key] = _Entry(rank, offsets[stays], numbers[stays])

    def write(self, folder: Path) -> None:
        """Writes the CRC-32 of what follows, and then the values and the tables as MessagePack."""
        is_used = np.zeros(len(self._values), bool)
        for entry in self._entries.values():
            is_used[entry.numbers] = True
        renumbered = (np.cumsum(is_used) - 1).astype("<u4")
        values = [self._values[number] for number in np.flatnonzero(is_used).tolist()]
        entries = {
            key: (entry.rank, entry.offsets.tobytes(), renumbered[entry.numbers].tobytes())
            for key, entry in self._entries.items()
        }
        body = msgspec.msgpack.encode((values, entries))
        checksummed.write(folder / self._subject.file_name, body, durable=True)

    def exchange(
        self,
        groups: Iterator[Locations],
        values: list[Value],
        numbers: Numbers,
        ranks: Mapping[bytes, Rank],
    ) -> set[bytes]:
        """Takes in what an overlay has found, and gives the overlay what it lacks or has poorer.

        The overlay is `values`, and `numbers` for each location. Both are changed in place. A key
        without a rank has FULL. Returns the keys for which the overlay got values.
        """
        first_new = len(self._values)
        self._values += values
        is_found = np.array(list(map(self._subject.is_found, values)), bool)
        rows_given, numbers_given, keys_given = [], [], set()
        for key, rows, offsets in groups:
            has_value = is_found[numbers[rows]]
            new = _Entry(
                int(ranks.get(key, Rank.FULL)),
                offsets[has_value],
                numbers[rows[has_value]] + np.uint32(first_new),
            )
            old = self._entries.get(key)
            if not old or (new.rank >= old.rank and np.array_equal(new.offsets, old.offsets)):
                if len(new.offsets):
                    self._entries[key] = new
                continue
            # A search that found nothing must not lend its rank to the older values.
            if new.rank >= old.rank and len(new.offsets):
                joined = _joined(new, old)
                lacking_rows, lacking_offsets = rows[~has_value], offsets[~has_value]
            else:
                joined = _joined(old, new)
                lacking_rows, lacking_offsets = rows, offsets
            self._entries[key] = joined
            places = np.searchsorted(joined.offsets[:-1], lacking_offsets)
            is_kept = joined.offsets[places] == lacking_offsets
            is_kept &= joined.numbers[places] < first_new
            if is_kept.any():
                rows_given.append(lacking_rows[is_kept])
                numbers_given.append(joined.numbers[places[is_kept]])
                keys_given.add(key)
        if keys_given:
            self._give(np.concatenate(rows_given), np.concatenate(numbers_given), values, numbers)
        return keys_given

    def _give(
        self, rows: NDArray[np.intp], kept: Numbers, values: list[Value], numbers: Numbers
    ) -> None:
        """Gives these rows of the overlay these kept values, and drops the values left unused."""
        distinct, places = np.unique(kept, return_inverse=True)
        number_of = {value: number for number, value in enumerate(values)}
        added = [number_of.setdefault(self._values[n], len(number_of)) for n in distinct.tolist()]
        numbers[rows] = np.array(added, np.uint32)[places]
        is_used = np.bincount(numbers, minlength=len(number_of)) > 0
        is_used[0] = True  # An overlay's first value is that of the locations that no stack has.
        numbers[:] = (np.cumsum(is_used) - 1)[numbers]
        values[:] = [value for value, used in zip(number_of, is_used.tolist(), strict=True) if used]


def _joined(better: _Entry, other: _Entry) -> _Entry:
    """Returns both in order of offset. Where both have an offset, the better one's value stays."""
    offsets, firsts = np.unique(np.append(better.offsets, other.offsets), return_index=True)
    return _Entry(better.rank, offsets, np.append(better.numbers, other.numbers)[firsts])
