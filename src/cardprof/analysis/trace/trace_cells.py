"""Answers from sums of a trace's rows where it can. `results.trace.cells` defines those cells.

The index has cells of all times, which serve any selection without `--time`. A process that will
ask about many times also cuts the rows into blocks by their start, and sums each block. A selection
then reads cells, and the rows of the blocks that its edges cut.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np

from cardprof.analysis.select.selection import Selection
from cardprof.analysis.select.window import Window
from cardprof.analysis.trace import trace_rows
from cardprof.analysis.trace.trace_rows import Labeller, Traced
from cardprof.results.result import Card, Result
from cardprof.results.trace import cells
from cardprof.results.trace.arrays import taken
from cardprof.results.trace.records import Purpose
from cardprof.results.trace.tables import Columns

BLOCK_ROWS = 2048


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

_kept: WeakKeyDictionary[Result, dict[tuple[int, Rows], "_Blocks"]] = WeakKeyDictionary()


class _Blocks:
    """The cells of one table's blocks."""

    def __init__(self, table: Columns) -> None:
        self._table, self._order = table, np.argsort(table["start"])
        size = len(self._order)
        firsts, ends = np.arange(0, size, BLOCK_ROWS), table["end"][self._order]
        self._starts = table["start"][self._order[firsts]]
        self._ends = np.maximum.reduceat(ends, firsts)
        blocks = np.empty(size, np.int64)
        blocks[self._order] = np.arange(size) // BLOCK_ROWS
        self._cells, self._block_of_cell = cells.summed(table, blocks)

    def around(self, window: Window) -> Columns:
        """Returns cells by purpose and name. Any that meets the window's edge is a single row."""
        is_inside = (self._starts >= window.first_ns) & (self._ends < window.end_ns)
        is_cut = ~is_inside & (self._ends >= window.first_ns) & (self._starts < window.end_ns)
        rows = [self._order[n * BLOCK_ROWS :][:BLOCK_ROWS] for n in np.flatnonzero(is_cut)]
        single = cells.of_rows(self._table, np.concatenate([self._order[:0], *rows]))
        whole = taken(self._cells, ~is_cut[self._block_of_cell])
        both = {name: np.append(whole[name], single[name]) for name in whole}
        return taken(both, np.argsort(cells.name_keys(both), kind="stable"))


def keep(result: Result) -> None:
    """From now on, `select` sums this result's blocks when it first needs them."""
    _kept.setdefault(result, {})


def select(
    result: Result,
    selection: Selection,
    read: Rows,
    labellers: Mapping[str, Labeller] | None = None,
) -> tuple[list[Traced], list[str]]:
    """Selects as `trace_rows.select` does, but may return cells, which have a `count` column."""
    by_name = {key for key, labeller in (labellers or {}).items() if labeller is trace_rows.by_name}
    needs_rows = selection.patterns.keys() - trace_rows.OF_ALL.keys() - by_name
    if needs_rows or (selection.time_ns and result not in _kept):
        return trace_rows.select(result, selection, read, labellers)

    def in_window(card: Card) -> Columns:
        if len((table := read(card))["start"]) <= BLOCK_ROWS:
            return table
        if (key := (id(card), read)) not in _kept[result]:
            _kept[result][key] = _Blocks(table)
        return _kept[result][key].around(Window.of(card, selection.time_ns))

    reader = in_window if selection.time_ns else read.sums
    return trace_rows.select(result, selection, reader, labellers)
