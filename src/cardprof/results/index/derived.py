"""Presents the rows of a derived event as if they were an index's only samples.

A row is a stretch of time with a thread and a stack. Its weight is its length in nanoseconds.
Rows are worked out when they are asked for. Only a query of a store, whose rows are sums, has them
in its index.
"""

from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from cardprof.common.errors import DamagedFile
from cardprof.results.index.index import Index
from cardprof.results.index.rows import COLUMNS, DEFAULTS, SELF_SUM, Columns
from cardprof.results.index.summary import DerivedEvent, EventSummary, Summary
from cardprof.results.trace import device_time
from cardprof.results.trace.arrays import taken
from cardprof.results.waits.branches import Branches
from cardprof.results.waits.store import DEVICE_IDLE, WALL_TIME

NO_COMMAND = -1
_STORED = {name: COLUMNS[name] for name in ("time", "period", "node", "thread")} | {
    "moment": "<i8",
    "command": "<i4",
}
_SUMMED = {"count": COLUMNS["count"], "squares": "<f8"}  # The latter is of the summed weights.
_LONGEST_NS = 1 << 60


class Stretches(NamedTuple):
    """The rows of a derived event, in any order. Times count from the card's start."""

    starts: NDArray[Any]
    weights: NDArray[Any]
    nodes: NDArray[Any]  # None may be the root.
    threads: NDArray[Any]  # Places among the event's threads.
    # When the thread did what the row is charged to, which decides its task. By default, `starts`.
    moments: NDArray[Any] | None = None
    commands: NDArray[Any] | None = None  # The rows among the trace's commands that they are.


def _file_name(number: int, column: str) -> str:
    return f"event{number}.{column}"


def write(
    folder: Path, summary: Summary, event: DerivedEvent, rows: Stretches, **summed: NDArray[Any]
) -> None:
    """Adds a summed event, with its `count` and `squares`, to the index being built in `folder`."""
    more = {name: np.asarray(column, _SUMMED[name]) for name, column in summed.items()}
    for name, column in _columns(rows, **more).items():
        (folder / _file_name(len(summary.derived), name)).write_bytes(column.data)
    summary.derived.append(event)


def _columns(rows: Stretches, **more: NDArray[Any]) -> Columns:
    """Returns the rows as they are stored, with any more columns, in order of time."""
    columns = {
        "time": rows.starts,
        "period": rows.weights,
        "node": rows.nodes,
        "thread": rows.threads,
        "moment": rows.starts if rows.moments is None else rows.moments,
        "command": np.full(len(rows.starts), NO_COMMAND),
    }
    if rows.commands is not None:
        columns["command"] = rows.commands
    order = np.argsort(rows.starts, kind="stable")
    stored = {name: np.asarray(columns[name], kind) for name, kind in _STORED.items()}
    return taken(stored | more, order)


class DerivedIndex(Index):
    """An index whose only event is a derived one. All but its rows is the sampled index's.

    Beside the usual columns it has `moment` and `command`, as `Stretches` explains them. Its
    `nodes` begin with the sampled index's, and may have more.
    """

    def __init__(
        self, sampled: Index, event: DerivedEvent, stored: Columns, nodes: NDArray[np.void]
    ) -> None:
        self._sampled, self.event, self._stored = sampled, event, stored
        self.folder, self._maps = sampled.folder, []
        number = [other.name for other in sampled.summary.derived].index(event.name)
        self.derived = sampled.derived / f"event{number}"
        size = len(stored["time"])
        self.columns = {
            name: np.full(size, DEFAULTS.get(name, 0), COLUMNS[name])
            for name in ("cpu", "event", "count", "stall")
        } | stored
        self.columns["location"] = nodes["label"][stored["node"]]
        weight, count = float(stored["period"].sum()), int(self.columns["count"].sum())
        only = EventSummary(event.name, True, 0, samples=count, lost=0, weight=weight)
        self.summary = replace(
            sampled.summary, rows=size, events=[only], threads=event.threads, stalls=[]
        )
        self.summary.derived = [event]
        self.nodes, self.locations = nodes, sampled.locations
        self.is_in_a_stack, self.turns = sampled.is_in_a_stack, sampled.turns
        self._counts, self.trace, self.modules = sampled._counts, sampled.trace, sampled.modules

    @classmethod
    def of(cls, sampled: Index, name: str) -> "DerivedIndex":
        """Returns all rows of the derived event that has this name."""
        number, event = next(
            (n, event) for n, event in enumerate(sampled.summary.derived) if event.name == name
        )
        if name in (WALL_TIME, DEVICE_IDLE):
            from cardprof.results.waits.events import work_out

            event, rows, more, added = work_out(sampled, event)
            return cls(
                sampled, event, _columns(rows, **more), np.concatenate([sampled.nodes, added])
            )
        if not event.is_summed:
            rows, added = _device_time(sampled)
            return cls(sampled, event, _columns(rows), np.concatenate([sampled.nodes, added]))
        kinds = _STORED | _SUMMED
        try:
            stored = {c: sampled.mapped(_file_name(number, c), kind) for c, kind in kinds.items()}
        except (OSError, ValueError):
            stored = {}
        if not (stored and _is_sound(stored, sampled, event)):
            raise DamagedFile(f"{sampled.folder} is damaged; remove it, and it will be rebuilt")
        return cls(sampled, event, stored, sampled.nodes)

    def clipped(self, first_ns: int, last_ns: int) -> "DerivedIndex":
        """Returns the parts of the rows that lie from `first_ns` until before `last_ns`."""
        starts = self._stored["time"][: np.searchsorted(self._stored["time"], last_ns)]
        ends = starts + self._stored["period"][: len(starts)].astype(np.int64)
        rows = np.flatnonzero((ends > first_ns) & (not self.event.is_summed) | (starts >= first_ns))
        part = taken(self._stored, rows)
        if not self.event.is_summed:
            part["time"] = np.maximum(part["time"], first_ns)
            lengths = np.minimum(ends[rows], last_ns) - part["time"]
            part["period"] = lengths.astype(COLUMNS["period"])
        index = DerivedIndex(self._sampled, self.event, part, self.nodes)
        index.is_stored = False
        return index

    @cached_property
    def self_sums(self) -> NDArray[np.void]:  # type: ignore[override]
        counts = np.bincount(locations := self.columns["location"], self.columns["count"])
        sums = np.zeros(len(used := np.flatnonzero(counts)), SELF_SUM)
        sums["location"], sums["count"] = used, counts[used]
        sums["period"] = np.bincount(locations, self.columns["period"])[used]
        return sums


def _device_time(index: Index) -> tuple[Stretches, NDArray[np.void]]:
    """Returns the rows of device-time, and the nodes that they add to the index's."""
    work, branches = device_time.work(index.trace.table("commands")), Branches(index.nodes, {})
    rows = Stretches(
        starts=work["start"],
        weights=work["end"] - work["start"],
        nodes=device_time.nodes(index.trace, work, branches),
        threads=work["thread"],
        moments=work["enqueued"],
        commands=np.arange(len(work["start"])),
    )
    return rows, branches.added


def _is_sound(stored: Columns, sampled: Index, event: DerivedEvent) -> bool:
    """Returns whether the columns fit the index, as C code trusts them to."""
    times, nodes, commands = stored["time"], stored["node"], stored["command"]
    return bool(
        all(len(column) == len(times) for column in stored.values())
        and (times[1:] >= times[:-1]).all()
        and (stored["period"] < _LONGEST_NS).all()
        and ((nodes > 0) & (nodes < len(sampled.nodes))).all()
        and (stored["thread"] < len(event.threads)).all()
        and (commands == NO_COMMAND).all()
    )
