"""Writes decoded samples as they come: a file for each column, the tree, and sums by location."""

from pathlib import Path
from typing import Any, NamedTuple, SupportsInt

import numpy as np
from numpy.typing import NDArray

from cardprof.results.decode.call_tree import CallTree
from cardprof.results.decode.native import ROOT_NODE
from cardprof.results.index.seal import Checksums
from cardprof.results.index.summary import Summary

Columns = dict[str, NDArray[Any]]
COLUMNS = {
    "time": "<i8",  # Since the start. The rows are in its order.
    "period": "<u8",  # Of all the row's samples together.
    "node": "<u4",
    "location": "<u4",  # The node's own: where the samples were taken.
    "thread": "<u4",
    "cpu": "<u2",
    "event": "<u2",
    "count": "<u4",  # A GPU reports many samples at once.
    "stall": "<u1",  # An index into Summary.stalls, plus one.
}
UNKNOWN_CPU = 0xFFFF
READ_EVENT = 0xFFFF  # The decoder gives it to a stack that the agent read from outside.
DEFAULTS = {"cpu": UNKNOWN_CPU, "count": 1, "stall": 0}
SELF_SUM = np.dtype([("event", "<u4"), ("location", "<u4"), ("count", "<f8"), ("period", "<f8")])
_NODES_A_STEP = _SUMS_PER_WRITE = 1 << 15  # So few stay in the CPU's cache, and need no new pages.


class Decoded(NamedTuple):
    """Samples whose stacks are not in the tree yet. c/moves.h explains the last two."""

    columns: Columns
    moves: NDArray[np.void]
    frames: NDArray[np.uint32]


def _grown_to(array: NDArray[Any], index: SupportsInt) -> NDArray[Any]:
    """Returns the array, padded with zeros if its last axis is too short for that index."""
    if (lacking := int(index) + 1 - array.shape[-1]) <= 0:
        return array
    return np.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, lacking + int(index))])


class RowWriter:
    def __init__(self, folder: Path, summary: Summary, checksums: Checksums) -> None:
        self._folder, self._summary, self._checksums = folder, summary, checksums
        self._latest_ns, self._is_in_order = -(1 << 63), True
        self._sums: dict[int, NDArray[np.float64]] = {}  # By event: counts and periods.
        self._is_in_a_stack = np.zeros(0, bool)
        self._has_root = False
        self.reads: list[Columns] = []  # They have stacks in the tree, but are no samples.
        self._tree = CallTree()
        self.close = self._tree.close
        for name in (*COLUMNS, "nodes"):
            (folder / name).touch()

    def add(self, decoded: Decoded) -> None:
        """Writes decoded samples, and adds their stacks to the tree."""
        columns = decoded.columns | {"node": self._tree.add(decoded.moves, decoded.frames)}
        if (is_read := columns["event"] == READ_EVENT).any():
            self.reads.append({name: column[is_read] for name, column in columns.items()})
            columns = {name: column[~is_read] for name, column in columns.items()}
        self._write(columns)

    def add_stackless(self, columns: Columns) -> None:
        """Writes samples that have a location, but no stack from the decoder.

        If there is a column `caller`, each continues the stack that has that node.
        """
        columns = dict(columns)
        callers = columns.pop("caller", np.full(len(columns["time"]), ROOT_NODE))
        self._write(columns | {"node": self.extend(callers, columns["location"])})

    def add_placed(self, columns: Columns) -> None:
        """Writes samples whose stacks `extend` has put into the tree."""
        self._write(columns)

    def extend(
        self, nodes: NDArray[Any], locations: NDArray[Any], bounds: NDArray[Any] | None = None
    ) -> NDArray[np.uint32]:
        """Returns the nodes of the stacks that continue those in `nodes` by further locations.

        The nth gains locations[n], or with `bounds` locations[bounds[n] : bounds[n + 1]], outermost
        first. A new stack continues ROOT_NODE, or CUT_NODE if its outer frames are missing.
        """
        if bounds is None:
            bounds = np.arange(len(nodes) + 1)
        leaves = self._tree.extend(nodes, locations, bounds)
        self._write_nodes(self._tree.take_nodes())
        return leaves

    def _write(self, columns: Columns) -> None:
        """Appends rows to the columns' files, and adds them to the sums.

        Times are on the card's clock, in any order. Columns with defaults may be left out.
        """
        self._write_nodes(self._tree.take_nodes())
        summary, size = self._summary, len(columns["time"])
        if not size:
            return
        defaults = {name: np.full(size, value, COLUMNS[name]) for name, value in DEFAULTS.items()}
        columns = defaults | {name: np.asarray(c, COLUMNS[name]) for name, c in columns.items()}
        summary.start_ns = summary.start_ns or int(columns["time"][0]) % (1 << 63)
        times = columns["time"] = columns["time"] - summary.start_ns % (1 << 63)
        self._is_in_order &= bool(times[0] >= self._latest_ns and (times[1:] >= times[:-1]).all())
        self._latest_ns = max(self._latest_ns, int(times.max()))
        summary.duration_ns = max(summary.duration_ns, self._latest_ns)
        summary.rows += size
        for name in COLUMNS:
            self._checksums.append(self._folder / name, np.ascontiguousarray(columns[name]).data)
        events = np.flatnonzero(np.bincount(columns["event"])).tolist()
        for event in events:
            rows = columns["event"] == event if len(events) > 1 else slice(None)
            self._add_up(event, *(columns[name][rows] for name in ("location", "count", "period")))

    def _add_up(self, event: int, locations: NDArray[np.uint32], *amounts: NDArray[Any]) -> None:
        """Adds the rows' counts and periods to the event's sums by location."""
        sums = self._sums[event] = _grown_to(
            self._sums.get(event, np.zeros((2, 0))), locations.max()
        )
        for by_location, amount in zip(sums, amounts, strict=True):
            np.add.at(by_location, locations, amount.astype(np.float64))
        self._summary.events[event].samples += int(amounts[0].sum())

    def _write_nodes(self, nodes: NDArray[np.void]) -> None:
        self._checksums.append(self._folder / "nodes", nodes.view(np.uint8).data)
        # The first node of all is the root, which has no location.
        for first in range(0 if self._has_root else 1, len(nodes), _NODES_A_STEP):
            locations = nodes["label"][first : first + _NODES_A_STEP].astype(np.intp)
            self._is_in_a_stack = _grown_to(self._is_in_a_stack, locations.max())
            self._is_in_a_stack[locations] = True
        self._has_root = True

    def add_locations(self, locations: NDArray[np.void]) -> None:
        """Takes all locations so far, and writes the new ones, to shorten the wait at the end."""
        with open(self._folder / "locations", "ab") as file:
            file.write(locations.view(np.uint8)[file.tell() :].data)

    def finish(self, locations: NDArray[np.void]) -> None:
        """Sorts the rows by time if they are not in order, and writes the remaining files."""
        self.close()
        self.add_locations(locations)
        is_in_a_stack = _grown_to(self._is_in_a_stack, len(locations))[: len(locations)]
        (self._folder / "is_in_a_stack").write_bytes(is_in_a_stack.data)
        if not self._is_in_order:
            order = np.argsort(np.fromfile(self._folder / "time", COLUMNS["time"]), kind="stable")
            for name, kind in COLUMNS.items():
                self._checksums.forget(self._folder / name)
                (self._folder / name).write_bytes(
                    np.fromfile(self._folder / name, kind)[order].data
                )
        with open(self._folder / "self_sums", "wb") as file:
            for event, (counts, periods) in self._sums.items():
                self._summary.events[event].weight = float(periods.sum())
                for first in range(0, len(counts), _SUMS_PER_WRITE):
                    used = first + np.flatnonzero(counts[first : first + _SUMS_PER_WRITE] > 0)
                    part = np.empty(len(used), SELF_SUM)
                    part["event"], part["location"] = event, used
                    part["count"], part["period"] = counts[used], periods[used]
                    file.write(part.view(np.uint8).data)
