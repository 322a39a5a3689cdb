"""Sums of commands and of calls. A *cell* stands for rows that no table of statistics tells apart.

A table of cells has the rows' keys, the span of them all, and these sums: `count`, `duration`,
`squares` of durations, `delay` in the queue, `bytes`, `exclusive` and `is_slow`. It also has the
`shortest` duration.
"""

from collections.abc import Callable

import numpy as np

from cardprof.results.trace.arrays import Array, compact
from cardprof.results.trace.tables import CELL_KEYS, Columns

Getter = Callable[[str], Array]


def _duration(row: Getter) -> Array:
    return np.asarray(row("end") - row("start"))


# What a cell has and a row lacks, as worked out from rows.
MEASURES: dict[str, Callable[[Getter], Array]] = {
    "count": lambda row: np.broadcast_to(1, len(row("name"))),
    "duration": _duration,
    "shortest": _duration,
    "squares": lambda row: np.square(_duration(row), dtype=np.float64),
    "delay": lambda row: (row("start") - row("queued")).astype(np.float64),
}
USED_COLUMNS = (*CELL_KEYS, "start", "end", "queued", "bytes", "exclusive", "is_slow")
_MERGES: dict[str, np.ufunc] = {"start": np.minimum, "shortest": np.minimum, "end": np.maximum}


def of_rows(table: Columns, rows: Array | slice) -> Columns:
    """Returns these rows of a table as cells, one for each."""
    cells = {name: table[name][rows] for name in USED_COLUMNS if name in table}
    known = [name for name in MEASURES if name != "delay" or "queued" in cells]
    cells |= {name: MEASURES[name](cells.__getitem__) for name in known}
    cells.pop("queued", None)
    return cells | ({"is_slow": cells["is_slow"].astype(int)} if "is_slow" in cells else {})


def summed(table: Columns, blocks: Array) -> tuple[Columns, Array]:
    """Returns the cells of a table that has rows, and the block of each.

    `blocks` has a number for each row, and no cell has rows of several. The cells are sorted by
    block, and then by their keys.
    """
    block_of_cell, numbers = compact(blocks, int(blocks.max()) + 1)
    for key in (table[name] for name in CELL_KEYS if name in table):
        if (width := int(key.max()) - (least := int(key.min())) + 1) > 1:
            pairs, numbers = compact(numbers * width + key - least, len(block_of_cell) * width)
            block_of_cell = block_of_cell[pairs // width]
    order: Array | slice = slice(None)
    if (numbers[1:] < numbers[:-1]).any():
        order = np.argsort(numbers.astype(np.min_scalar_type(len(block_of_cell))), kind="stable")
    firsts = np.searchsorted(numbers[order], np.arange(len(block_of_cell)))
    rows = firsts if isinstance(order, slice) else order[firsts]
    keys = {name: table[name][rows] for name in CELL_KEYS if name in table}
    amounts = of_rows({n: c for n, c in table.items() if n == "name" or n not in keys}, order)
    return keys | {
        name: _MERGES.get(name, np.add).reduceat(column, firsts, dtype=column.dtype)
        for name, column in amounts.items()
        if name not in keys
    }, block_of_cell


def name_keys(table: Columns) -> Array:
    """Returns a number for each row or cell that sorts as its purpose and its name do."""
    return np.asarray(table.get("purpose", np.uint8(0)).astype(np.int64) << 32 | table["name"])
