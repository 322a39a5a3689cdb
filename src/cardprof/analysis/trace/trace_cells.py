"""Answers from sums of a trace's rows where it can. `results.trace.cells` defines those cells.

The index has cells for each piece of a table. Under `--time`, a piece that an edge of the window
cuts is divided into blocks by its rows' starts, and each block is summed. A selection then reads
cells, and only the rows of the blocks that its edges cut.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from cardprof.analysis.select.selection import Selection
from cardprof.analysis.select.window import Window
from cardprof.analysis.trace import trace_rows
from cardprof.analysis.trace.trace_rows import Labeller, Traced
from cardprof.results.result import Card, Result
from cardprof.results.trace import cells
from cardprof.results.trace.arrays import Array, concatenated, stable_order, taken
from cardprof.results.trace.pieces import Pieces
from cardprof.results.trace.records import Purpose
from cardprof.results.trace.tables import Columns

BLOCK_ROWS = 2048
_MOST_DIVIDED_PIECES = 16  # Of one table. The viewer keeps them for the next zoom.


@dataclass(frozen=True)
class Rows:
    """A reader of the calls, or of the commands from one kind's first purpose until another's."""

    table: str
    purposes: tuple[int, int] | None = None

    def __call__(self, card: Card) -> Columns:
        return self._part(card.index.trace.table(self.table))

    def sums(self, card: Card) -> Columns:
        return self._part(card.index.trace.sums(self.table))

    def _part(self, table: Columns) -> Columns:
        if not self.purposes:
            return table
        first, end = np.searchsorted(table["purpose"], np.array(self.purposes, np.uint8))
        return taken(table, slice(first, end))


CALLS, COMMANDS = Rows("calls"), Rows("commands")
LAUNCHES = Rows("commands", (Purpose.KERNEL, Purpose.KERNEL + 1))
TRANSFERS = Rows("commands", (Purpose.KERNEL + 1, Purpose.SYNCHRONISE))
WORK = Rows("commands", (Purpose.KERNEL, Purpose.SYNCHRONISE))


class _Blocks:
    """The cells of one piece's blocks."""

    def __init__(self, table: Columns) -> None:
        self._table, self._order = table, stable_order(table["start"]).astype(np.uint32)
        size = len(self._order)
        firsts, ends = np.arange(0, size, BLOCK_ROWS), table["end"][self._order]
        self._starts = table["start"][self._order[firsts]]
        self._ends = np.maximum.reduceat(ends, firsts)
        blocks = np.empty(size, np.int64)
        blocks[self._order] = np.arange(size) // BLOCK_ROWS
        self._cells, self._block_of_cell = cells.summed(table, blocks)

    def around(self, window: Window) -> list[Columns]:
        """Returns cells. Any that meets the window's edge is a single row."""
        is_cut = _are_cut(self._starts, self._ends, window)
        rows = [self._order[n * BLOCK_ROWS :][:BLOCK_ROWS] for n in np.flatnonzero(is_cut)]
        single = cells.of_rows(self._table, np.concatenate([self._order[:0], *rows]))
        return [taken(self._cells, ~is_cut[self._block_of_cell]), single]


class _Divided:
    """One table's cells, with the pieces that windows have cut."""

    def __init__(self, card: Card, read: Rows) -> None:
        self._sums = read.sums(card)
        self._pieces = pieces = Pieces.of(card.index.trace, read.table, self._sums)

        @lru_cache(_MOST_DIVIDED_PIECES)
        def blocks(piece: int) -> _Blocks:
            rows = slice(pieces.first_rows[piece], pieces.end_rows[piece])
            found = _Blocks(taken(pieces.table, rows))
            pieces.release()
            return found

        self._blocks = blocks

    def around(self, window: Window) -> Columns:
        """Returns cells by purpose and name. Any that meets the window's edge is a single row."""
        is_cut = _are_cut(self._pieces.starts, self._pieces.ends, window)
        if not is_cut.any():
            return self._sums
        parts = [
            part for n in np.flatnonzero(is_cut).tolist() for part in self._blocks(n).around(window)
        ]
        of_cell = np.searchsorted(self._pieces.first_rows, self._sums["first_row"], "right") - 1
        found = concatenated([*parts, taken(self._sums, ~is_cut[of_cell])])
        return taken(found, np.argsort(cells.name_keys(found), kind="stable"))


def _are_cut(starts: Array, ends: Array, window: Window) -> Array:
    """Returns which spans lie neither wholly inside the window nor wholly outside it."""
    is_inside = (starts >= window.first_ns) & (ends < window.end_ns)
    return np.asarray(~is_inside & (ends >= window.first_ns) & (starts < window.end_ns))


def select(
    result: Result,
    selection: Selection,
    read: Rows,
    labellers: Mapping[str, Labeller] | None = None,
) -> tuple[list[Traced], list[str]]:
    """Selects as `trace_rows.select` does, but may return cells, which have a `count` column."""
    by_name = {key for key, labeller in (labellers or {}).items() if labeller is trace_rows.by_name}
    if selection.patterns.keys() - trace_rows.OF_ALL.keys() - by_name:
        return trace_rows.select(result, selection, read, labellers)

    def in_window(card: Card) -> Columns:
        if len((table := read(card))["start"]) <= BLOCK_ROWS:
            return table
        if (_Divided, read) not in card.remembered:
            card.remembered[_Divided, read] = _Divided(card, read)
        divided: _Divided = card.remembered[_Divided, read]
        return divided.around(Window.of(card, selection.time_ns))

    reader = in_window if selection.time_ns else read.sums
    return trace_rows.select(result, selection, reader, labellers)
