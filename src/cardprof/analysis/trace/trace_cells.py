"""Sums over a trace's rows, for a process that will ask about many selections of one result.

Rows are cut into blocks by their start, and the rows of a block that no table tells apart are
summed into a cell. A selection then reads cells, and the rows of the blocks that its edges cut.
"""

from collections.abc import Callable, Mapping
from weakref import WeakKeyDictionary

import numpy as np

from cardprof.analysis.select.samples import compact
from cardprof.analysis.select.selection import Selection
from cardprof.analysis.select.window import Window
from cardprof.analysis.trace import trace_rows
from cardprof.analysis.trace.trace_rows import Labeller, Reader, Traced
from cardprof.results.result import Card, Result
from cardprof.results.trace.arrays import Array
from cardprof.results.trace.tables import Columns

BLOCK_ROWS = 2048
_KEYS = ("purpose", "name", "thread", "device", "shape", "build", "status")
_Getter = Callable[[str], Array]


def _duration(row: _Getter) -> Array:
    return np.asarray(row("end") - row("start"))


# What a cell has and a row lacks, as worked out from rows.
MEASURES: dict[str, Callable[[_Getter], Array]] = {
    "count": lambda row: np.broadcast_to(1, len(row("name"))),
    "duration": _duration,
    "shortest": _duration,
    "squares": lambda row: np.square(_duration(row), dtype=np.float64),
    "delay": lambda row: (row("start") - row("queued")).astype(np.float64),
}
_MERGES: dict[str, np.ufunc] = {
    **dict.fromkeys(("start", "shortest", "row", *_KEYS), np.minimum),
    **dict.fromkeys(("end", "last_row"), np.maximum),
}

_kept: WeakKeyDictionary[Result, dict[tuple[int, Reader], "_Blocks"]] = WeakKeyDictionary()


def _as_cells(table: Columns, rows: Array) -> Columns:
    """Returns these rows of a table as cells, one for each."""
    names = [n for n in (*_KEYS, "start", "end", "queued", "bytes", "exclusive") if n in table]
    cells = {name: table[name][rows] for name in names}
    known = [name for name in MEASURES if name != "delay" or "queued" in cells]
    cells |= {name: MEASURES[name](cells.__getitem__) for name in known}
    cells |= {"row": rows, "last_row": rows}
    cells.pop("queued", None)
    return cells | ({"is_slow": table["is_slow"][rows].astype(int)} if "is_slow" in table else {})


class _Blocks:
    """The cells of one table of a trace."""

    def __init__(self, table: Columns) -> None:
        self._table, self._order = table, np.argsort(table["start"])
        size = len(self._order)
        firsts, ends = np.arange(0, size, BLOCK_ROWS), table["end"][self._order]
        self._starts = table["start"][self._order[firsts]]
        self._ends = np.maximum.reduceat(ends, firsts)

        numbers = np.empty(size, np.int64)
        numbers[self._order] = np.arange(size) // BLOCK_ROWS
        blocks = np.arange(len(firsts))  # Of each cell.
        for key in (table[name] for name in _KEYS if name in table):
            if (width := int(key.max()) - int(key.min()) + 1) > 1:
                pairs, numbers = compact(numbers * width + key - key.min(), len(blocks) * width)
                blocks = blocks[pairs // width]
        order = np.argsort(numbers.astype(np.min_scalar_type(len(blocks))), kind="stable")
        bounds = np.searchsorted(numbers[order], np.arange(len(blocks)))
        self._block_of_cell = blocks
        self._cells = {
            name: _MERGES.get(name, np.add).reduceat(column, bounds, dtype=column.dtype)
            for name, column in _as_cells(table, order).items()
        }

    def around(self, window: Window) -> Columns:
        """Returns cells in the table's order. Any that meets the window's edge is a single row."""
        is_inside = (self._starts >= window.first_ns) & (self._ends < window.end_ns)
        is_cut = ~is_inside & (self._ends >= window.first_ns) & (self._starts < window.end_ns)
        rows = [self._order[n * BLOCK_ROWS :][:BLOCK_ROWS] for n in np.flatnonzero(is_cut)]
        single = _as_cells(self._table, np.concatenate([self._order[:0], *rows]))
        whole = np.flatnonzero(~is_cut[self._block_of_cell])
        order = np.argsort(np.concatenate([self._cells["row"][whole], single["row"]]))
        return {
            n: np.concatenate([column[whole], single[n]])[order]
            for n, column in self._cells.items()
        }


def keep(result: Result) -> None:
    """From now on, `select` makes this result's cells when it first needs them."""
    _kept.setdefault(result, {})


def select(
    result: Result,
    selection: Selection,
    read: Reader,
    labellers: Mapping[str, Labeller] | None = None,
) -> tuple[list[Traced], list[str]]:
    """Selects as `trace_rows.select` does, but may return cells, which have a `count` column.

    `read` is a key of the cache, so it must be the same object each time, and not a new lambda.
    """
    by_name = {key for key, labeller in (labellers or {}).items() if labeller is trace_rows.by_name}
    needs_rows = selection.patterns.keys() - trace_rows.OF_ALL.keys() - by_name
    if result not in _kept or needs_rows or not selection.is_partial:
        return trace_rows.select(result, selection, read, labellers)

    def cells(card: Card) -> Columns:
        if len((table := read(card))["start"]) <= BLOCK_ROWS:
            return table
        if (key := (id(card), read)) not in _kept[result]:
            _kept[result][key] = _Blocks(table)
        return _kept[result][key].around(Window.of(card, selection.time_ns))

    return trace_rows.select(result, selection, cells, labellers)
