"""Presents the rows of a derived event as if they were an index's only samples.

A row is a stretch of time with a thread and a stack. Its weight is its length in nanoseconds.
Rows are worked out when they are asked for. Only a query of a store, whose rows are sums, has them
in its index.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from cardprof.common.errors import DamagedFile
from cardprof.results.index.index import Index
from cardprof.results.index.rows import COLUMNS, DEFAULTS, SELF_SUM, Columns
from cardprof.results.index.stretches import StretchStore
from cardprof.results.index.summary import DerivedEvent, EventSummary, Summary
from cardprof.results.trace import device_time
from cardprof.results.trace.arrays import taken
from cardprof.results.trace.pieces import Pieces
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

    @property
    def columns(self) -> Columns:
        """The rows under the names with which they are stored."""
        no_commands = np.broadcast_to(np.int32(NO_COMMAND), len(self.starts))
        return {
            "time": self.starts,
            "period": self.weights,
            "node": self.nodes,
            "thread": self.threads,
            "moment": self.starts if self.moments is None else self.moments,
            "command": no_commands if self.commands is None else self.commands,
        }


class WorkedOut(NamedTuple):
    """All rows of an event that the index does not have."""

    event: DerivedEvent  # With its threads and notes.
    rows: StretchStore
    added_nodes: NDArray[np.void]  # They are numbered on from the index's.


def stored(
    index: Index,
    parts: Iterable[Columns],
    more_kinds: Mapping[str, str] = {},
    more_keys: Sequence[str] = (),
) -> StretchStore:
    """Returns a store of these rows, whose cells are by thread, stack and any more keys."""
    return StretchStore(
        parts, {**_STORED, **more_kinds}, ("thread", *more_keys, "node"), index.folder
    )


def _file_name(number: int, column: str) -> str:
    return f"event{number}.{column}"


def write(
    folder: Path, summary: Summary, event: DerivedEvent, rows: Stretches, **summed: NDArray[Any]
) -> None:
    """Adds a summed event, with its `count` and `squares`, to the index being built in `folder`."""
    columns, order = rows.columns | summed, np.argsort(rows.starts, kind="stable")
    for name, kind in (_STORED | _SUMMED).items():
        column = np.asarray(columns[name], kind)[order]
        (folder / _file_name(len(summary.derived), name)).write_bytes(column.data)
    summary.derived.append(event)


class DerivedIndex(Index):
    """An index whose only event is a derived one. All but its rows is the sampled index's.

    Beside the usual columns it has `moment` and `command`, as `Stretches` explains them,
    unless its rows are sums. Its `nodes` begin with the sampled index's, and may have more.
    """

    def __init__(
        self, sampled: Index, event: DerivedEvent, stored: Columns, nodes: NDArray[np.void]
    ) -> None:
        self.event = event
        self.folder, self._maps = sampled.folder, []
        number = [other.name for other in sampled.summary.derived].index(event.name)
        self.derived = sampled.derived / f"of-event{number}"
        size = len(stored["period"])
        self.columns = {
            name: np.broadcast_to(np.array(DEFAULTS.get(name, 0), COLUMNS[name]), size)
            for name in ("time", "cpu", "event", "count", "stall")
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
        return DerivedRows(sampled, name).index()

    @cached_property
    def self_sums(self) -> NDArray[np.void]:  # type: ignore[override]
        counts = np.bincount(locations := self.columns["location"], self.columns["count"])
        sums = np.zeros(len(used := np.flatnonzero(counts)), SELF_SUM)
        sums["location"], sums["count"] = used, counts[used]
        sums["period"] = np.bincount(locations, self.columns["period"])[used]
        return sums


class DerivedRows:
    """The rows of one derived event, from which it makes the index that a question needs."""

    def __init__(self, sampled: Index, name: str) -> None:
        number, event = next(
            (n, event) for n, event in enumerate(sampled.summary.derived) if event.name == name
        )
        self._sampled, self._event, self._nodes = sampled, event, sampled.nodes
        self._rows: StretchStore | Columns
        if event.is_summed:
            self._rows = _summed_rows(sampled, number, event)
            return
        if name in (WALL_TIME, DEVICE_IDLE):
            from cardprof.results.waits.events import work_out

            self._event, self._rows, added = work_out(sampled, event)
        else:
            self._event, self._rows, added = _device_time(sampled, event)
        self._nodes = np.concatenate([sampled.nodes, added])

    def index(
        self, window_ns: tuple[int, int] | None = None, may_sum: bool = False
    ) -> DerivedIndex:
        """Returns the parts of the rows that lie in a time, as the time column counts it.

        With `may_sum`, a row may stand for many that have the same thread and stack, and then has
        no time. That takes little time and memory, however long the recording is.
        """
        if isinstance(self._rows, StretchStore):
            is_summed = may_sum and self._rows.is_large
            rows = (self._rows.cells if is_summed else self._rows.rows)(*window_ns or ())
        else:
            is_summed, rows = False, self._rows
            if window_ns:
                rows = taken(rows, slice(*rows["time"].searchsorted(window_ns)))
        index = DerivedIndex(self._sampled, self._event, rows, self._nodes)
        index.is_stored = not (window_ns or is_summed)
        return index


def _summed_rows(sampled: Index, number: int, event: DerivedEvent) -> Columns:
    kinds = _STORED | _SUMMED
    try:
        rows = {name: sampled.mapped(_file_name(number, name), k) for name, k in kinds.items()}
    except (OSError, ValueError):
        rows = {}
    if not (rows and _is_sound(rows, sampled, event)):
        raise DamagedFile(f"{sampled.folder} is damaged; remove it, and it will be rebuilt")
    return rows


def _device_time(index: Index, event: DerivedEvent) -> WorkedOut:
    commands, branches = Pieces.of(index.trace, "commands"), Branches(index.nodes, {})

    def parts() -> Iterator[Columns]:
        for rows in commands.read():
            work = device_time.work(taken(commands.table, rows))
            if count := len(work["start"]):
                yield Stretches(
                    starts=work["start"],
                    weights=work["end"] - work["start"],
                    nodes=device_time.nodes(index.trace, work, branches),
                    threads=work["thread"],
                    moments=work["enqueued"],
                    commands=rows.start + np.arange(count),
                ).columns

    return WorkedOut(event, stored(index, parts()), branches.added)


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
