"""One card's part of a result's `found/` folder."""

import logging
import shutil
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from cardprof.results.found.kept import LINES, NAMES, Kept, Locations, Numbers, Subject, Value
from cardprof.results.index.index import Index
from cardprof.results.trace.arrays import groups
from cardprof.symbols.model import Kind, Rank

log = logging.getLogger(__name__)

_IN_FILES = (Kind.FILE, Kind.LINUX, Kind.LINUX_MODULE)  # Other code's offsets are addresses.


class FoundFolder:
    """Reads and writes the names and lines that are kept for one card."""

    def __init__(self, path: Path | None, old_indexes: Sequence[Path] = ()) -> None:
        """Without a path, nothing is kept. `old_indexes` are where an index of version 8 may be."""
        self.path, self._old_indexes = path, old_indexes

    def has(self, subject: Subject[Value]) -> bool:
        return bool(self.path and Kept.read(subject, self.path))

    def read(self, subject: Subject[Value]) -> Kept[Value]:
        """Returns what is kept, which is empty if nothing is or if it is damaged."""
        kept = self.path and Kept.read(subject, self.path)
        return kept or self._of_old_index(subject) or Kept(subject)

    def migrate(self) -> None:
        """Keeps what only an old index has, before it is replaced. Raises OSError if it cannot."""
        self._migrate(NAMES)
        self._migrate(LINES)

    def exchange(
        self,
        subject: Subject[Value],
        index: Index,
        values: list[Value],
        numbers: Numbers,
        ranks: Mapping[bytes, Rank],
    ) -> set[bytes]:
        """Does `Kept.exchange` with what is stored, and stores the outcome if it can."""
        kept = self.read(subject)
        given = kept.exchange(_by_key(index), values, numbers, ranks)
        try:
            if self.path:
                kept.write(self.path)
        except OSError as error:  # The result is read-only, or its disk is full.
            log.debug("cannot keep the %s in %s: %s", subject.file_name, self.path, error)
        return given

    def forget(self) -> None:
        """Deletes everything that is kept."""
        if self.path:
            if self.path.exists():
                shutil.rmtree(self.path)
            # Empty tables, so that an old index is not asked again.
            Kept(NAMES).write(self.path)
            Kept(LINES).write(self.path)

    def forget_addresses(self, index: Index, start: int, end: int) -> None:
        """Deletes what is kept for the code in this range that has no file."""
        keys = {m.key for m in index.modules if m.kind not in _IN_FILES and not m.load}
        for kept in (self.read(NAMES), self.read(LINES)):
            kept.drop(keys, start, end)
            if self.path:
                kept.write(self.path)

    def _migrate(self, subject: Subject[Value]) -> None:
        if (kept := self._of_old_index(subject)) and self.path and not self.has(subject):
            kept.write(self.path)

    def _of_old_index(self, subject: Subject[Value]) -> Kept[Value] | None:
        from cardprof.results.found import index_8  # Most commands never get here.

        return next(filter(None, (index_8.read(subject, old) for old in self._old_indexes)), None)


def _by_key(index: Index) -> Iterator[Locations]:
    """Yields the locations that stacks have, for each module key."""
    number_of_key: dict[bytes, int] = defaultdict(lambda: len(number_of_key), {b"": 0})
    of_module = [number_of_key[module.key] for module in index.modules]
    keys = list(number_of_key)
    of_location = np.array(of_module, np.min_scalar_type(len(keys)))[index.locations["module"]]
    rows = np.flatnonzero(index.is_in_a_stack & (of_location > 0))
    for group in groups(of_location[rows]):
        chosen = rows[group]
        yield Locations(keys[of_location[chosen[0]]], chosen, index.locations["offset"][chosen])
