"""Reads a long table of commands or calls a piece at a time, so that memory stays bounded.

A *piece* is the rows of one kind that one slice of the trace has. The cells say where the pieces
are, and which times they have, so those outside a question's time are never read.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from cardprof.results.trace import cells
from cardprof.results.trace.arrays import Array
from cardprof.results.trace.tables import Columns, Trace

ROWS_AT_ONCE = 1 << 17


@dataclass
class Pieces:
    """A table's pieces, in the order of its rows."""

    table: Columns
    first_rows: Array
    end_rows: Array
    starts: Array  # The time that all of a piece's rows lie in.
    ends: Array
    release: Callable[[], None] = lambda: None  # Gives back the memory of what has been read.

    @classmethod
    def of(cls, trace: Trace, name: str, sums: Columns | None = None) -> "Pieces":
        """Returns the pieces of the commands or of the calls, or only of the kinds in `sums`."""
        sums = trace.sums(name) if sums is None else sums
        order = np.argsort(sums["first_row"], kind="stable")
        firsts, keys = sums["first_row"][order], cells.name_keys(sums)[order]
        # Names ascend within a piece. Two pieces that happen to ascend too can serve as one.
        is_new = (np.diff(firsts, prepend=-1) > 0) & (np.diff(keys, prepend=keys[:1]) <= 0)
        bounds = np.flatnonzero(is_new)
        return cls(
            trace.table(name),
            firsts[bounds],
            np.maximum.reduceat(sums["end_row"][order], bounds),
            np.minimum.reduceat(sums["start"][order], bounds),
            np.maximum.reduceat(sums["end"][order], bounds),
            trace.release,
        )

    def read(self, is_wanted: Array | slice = slice(None)) -> Iterator[slice]:
        """Yields the rows of the wanted pieces, at most ROWS_AT_ONCE at a time."""
        firsts, ends = self.first_rows[is_wanted].tolist(), self.end_rows[is_wanted].tolist()
        for first, end in zip(firsts, ends, strict=True):
            for row in range(first, end, ROWS_AT_ONCE):
                yield slice(row, min(row + ROWS_AT_ONCE, end))
            self.release()

    def gathered(self, rows: Array, *names: str) -> Iterator[Array]:
        """Yields these rows of some columns. They may lie all over the table."""
        for name in names:
            yield self.table[name][rows]
            if len(rows) and np.ptp(rows) > 8 * ROWS_AT_ONCE:
                self.release()

    def by_start(self) -> Iterator[Array]:
        """Yields all rows in bounded parts. No row starts before one of an earlier part."""
        order = np.argsort(self.starts)
        sizes = (self.end_rows - self.first_rows)[order]
        is_cut = np.diff((np.cumsum(sizes) - sizes) // ROWS_AT_ONCE, prepend=-1) > 0
        cuts = [*self.starts[order][is_cut].tolist(), int(self.ends.max(initial=0)) + 1]
        for first_ns, end_ns in pairwise(cuts):
            found = [np.empty(0, np.intp)]
            for rows in self.read((self.starts < end_ns) & (self.ends >= first_ns)):
                starts = self.table["start"][rows]
                found.append(rows.start + np.flatnonzero((starts >= first_ns) & (starts < end_ns)))
            yield np.concatenate(found)
        self.release()
