"""Reads the commands of one span of time, so that a long trace is never in memory as a whole."""

from pathlib import Path

import numpy as np

from cardprof.results.trace.arrays import taken
from cardprof.results.trace.tables import Columns, Trace

_BLOCK_ROWS = 1 << 16
_TABLES = _KEPT, _PAUSED = "commands", "paused_commands"
_COLUMNS = ("start", "end", "purpose", "name", "device", "thread", "node")


class Commands:
    """The commands of a finished trace, including those that were enqueued in a pause."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self._blocks: list[tuple[str, int, int, int]] = []  # With their first row and their span.
        for table in _TABLES:
            for first in range(0, len(Trace(folder).table(table)["start"]), _BLOCK_ROWS):
                block = self._block(table, first)
                span = int(block["start"].min()), int(block["end"].max())
                self._blocks.append((table, first, *span))

    def between(self, from_ns: int, to_ns: int) -> Columns:
        """Returns those that ran then, by purpose and name. `kept_as` is each one's row, or -1."""
        parts = [taken(self._block(_KEPT, 0), slice(0))]
        for table, first, start_ns, end_ns in self._blocks:
            if end_ns >= from_ns and start_ns <= to_ns:
                block = self._block(table, first)
                parts.append(taken(block, (block["end"] >= from_ns) & (block["start"] <= to_ns)))
        every = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        return taken(every, np.lexsort((every["name"], every["purpose"])))

    def _block(self, table: str, first: int) -> Columns:
        columns = Trace(self._folder).table(table)  # Mapped anew, so its pages leave memory again.
        block = {name: columns[name][first : first + _BLOCK_ROWS] for name in _COLUMNS}
        rows = np.arange(first, first + len(block["start"]), dtype=np.int32)
        return block | {"kept_as": rows if table == _KEPT else np.full_like(rows, -1)}
