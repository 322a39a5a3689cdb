"""Keeps any number of stretches of time in little memory, and gives back those of a window.

A *stretch* is a row with a `time` at which it starts and a `period` for which it lasts. Rows are
put aside in *blocks*. Of each block only its *cells* stay in memory: the `count` and the `period`
of the rows that have the same keys. Most tables need no more of the blocks within their window.
"""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cardprof.results.spill import Spill, Spilt
from cardprof.results.trace.arrays import Array, compact, concatenated, stable_order, taken
from cardprof.results.trace.tables import Columns

BLOCK_ROWS = 1 << 13
EVER_NS = 1 << 61


class _Batch(NamedTuple):
    spilt: Spilt
    starts: Array  # The time that all rows of a block lie in.
    ends: Array
    cells: Columns  # With the `block` of each.


class StretchStore:
    """`kinds` has the type of each column, and `keys` are those that tell cells apart."""

    def __init__(
        self,
        batches: Iterable[Columns],
        kinds: Mapping[str, str],
        keys: Sequence[str],
        folder: Path | None = None,
    ) -> None:
        self._kinds, self._keys, self._spill = kinds, keys, Spill(folder)
        self._batches = [self._added(rows) for rows in batches if len(rows["time"])]

    @property
    def is_large(self) -> bool:
        """Whether there are more rows than a block has."""
        return sum(batch.spilt.size for batch in self._batches) > BLOCK_ROWS

    def _added(self, rows: Columns) -> _Batch:
        rows = {name: np.asarray(rows[name], kind) for name, kind in self._kinds.items()}
        if (rows["time"][1:] < rows["time"][:-1]).any():
            rows = taken(rows, stable_order(rows["time"]))
        firsts = np.arange(0, size := len(rows["time"]), BLOCK_ROWS)
        ends = np.maximum.reduceat(rows["time"] + rows["period"].view(np.int64), firsts)
        blocks = {"block": np.arange(size, dtype=np.uint32) // BLOCK_ROWS}
        cells = _summed(rows | blocks, ("block", *self._keys))
        return _Batch(self._spill.add(rows), rows["time"][firsts], ends, cells)

    def rows(self, first_ns: int = -EVER_NS, end_ns: int = EVER_NS) -> Columns:
        """Returns the parts of the rows that lie in this time, in the order of their starts."""
        chosen = [
            (batch, _blocks((batch.starts < end_ns) & (batch.ends >= first_ns)))
            for batch in self._batches
        ]

        def column(name: str) -> Array:
            parts = (self._spill.read(b.spilt, rows, [name])[name] for b, rows in chosen)
            return np.concatenate([np.empty(0, self._kinds[name]), *parts])

        kept, table = _clipped(
            {name: column(name) for name in ("time", "period")}, first_ns, end_ns
        )
        order = np.argsort(table["time"], kind="stable")
        table, kept = taken(table, order), kept[order]
        return table | {name: column(name)[kept] for name in self._kinds if name not in table}

    def cells(self, first_ns: int = -EVER_NS, end_ns: int = EVER_NS) -> Columns:
        """Returns the keys, `count` and `period` of that same time. Keys may repeat."""
        names = (*self._keys, "period")
        parts = [{name: np.empty(0, self._kinds[name]) for name in names}]
        parts[0]["count"] = np.empty(0, np.uint32)
        for batch in self._batches:
            is_inside = (batch.starts >= first_ns) & (batch.ends < end_ns)
            if is_inside.any():
                parts.append(taken(batch.cells, is_inside[batch.cells["block"]]))
            is_cut = ~is_inside & (batch.starts < end_ns) & (batch.ends >= first_ns)
            for first in (np.flatnonzero(is_cut) * BLOCK_ROWS).tolist():
                rows = self._spill.read(
                    batch.spilt, slice(first, first + BLOCK_ROWS), ("time", *names)
                )
                kept, times = _clipped(rows, first_ns, end_ns)
                parts.append(_summed(taken(rows, kept) | times, self._keys))
        return concatenated(parts)


def _blocks(is_wanted: Array) -> slice:
    """Returns the rows from the first wanted block until the last."""
    wanted = np.flatnonzero(is_wanted)
    return slice(wanted[0] * BLOCK_ROWS, (wanted[-1] + 1) * BLOCK_ROWS) if len(wanted) else slice(0)


def _clipped(rows: Columns, first_ns: int, end_ns: int) -> tuple[Array, Columns]:
    """Returns which rows touch this time, and the `time` and `period` of their parts in it."""
    starts, ends = rows["time"], rows["time"] + rows["period"].view(np.int64)
    kept = np.flatnonzero(((ends > first_ns) | (starts >= first_ns)) & (starts < end_ns))
    starts, ends = np.maximum(starts[kept], first_ns), np.minimum(ends[kept], end_ns)
    return kept, {"time": starts, "period": (ends - starts).view(np.uint64)}


def _summed(rows: Columns, keys: Sequence[str]) -> Columns:
    """Returns the cells of some rows."""
    size = len(rows["period"])
    numbers, count = np.zeros(size, np.int64), min(size, 1)
    for key in (rows[name] for name in keys if size):
        if (width := int(key.max()) - (least := int(key.min())) + 1) > 1:
            used, numbers = compact(numbers * width + key - least, count * width)
            count = len(used)
    examples, periods = np.empty(count, np.intp), np.zeros(count, np.uint64)
    examples[numbers] = np.arange(size)
    np.add.at(periods, numbers, rows["period"])
    counts = np.bincount(numbers, minlength=count).astype(np.uint32)
    return {name: rows[name][examples] for name in keys} | {"period": periods, "count": counts}
