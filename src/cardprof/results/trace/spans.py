"""Pairs begins with ends, and turns a counter's changes into the spans in which each value held."""

from bisect import bisect_right
from collections import defaultdict

import numpy as np

from cardprof.results.pauses import EVER_NS
from cardprof.results.trace.arrays import Array, taken
from cardprof.results.trace.context import Context
from cardprof.results.trace.log import NO_NAME
from cardprof.results.trace.records import EVENT, CounterType, Kind, SpanType
from cardprof.results.trace.tables import Columns

_FIELDS = ("kind", "type", "name", "time", "value", "detail")


class Annotations:
    """Reads one log's spans and counters, a slice at a time."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._unbalanced = 0
        # The begins that are open, their metadata, the counters' values, and what is not due yet.
        self._waiting = _columns(np.empty(0, EVENT), np.empty(0, np.uint32))

    def read(
        self, events: Array, tids: Array, until_ns: int, is_last: bool
    ) -> tuple[list[Columns], list[Columns]]:
        """Takes more events. Returns the spans, and the counters' values, that ended by then."""
        if not (len(events) or len(self._waiting["time"]) or self._unbalanced):
            return [], []
        new = _columns(events, tids)
        every = {name: np.append(self._waiting[name], new[name]) for name in new}
        is_waiting = (every["time"] >= until_ns) & (not is_last)
        kinds = np.where(is_waiting, 0, every["kind"])
        spans, open_rows = self._spans(every, kinds, is_last)
        counters, held_rows = self._counters(every, np.flatnonzero(kinds == Kind.COUNTER), is_last)
        is_waiting[open_rows] = is_waiting[held_rows] = True
        self._waiting = taken(every, is_waiting)
        if is_last and not self._context.off:  # Otherwise a begin may have gone untraced.
            self._context.log.tally["unbalanced"] += self._unbalanced
        return spans, [counters]

    def _spans(self, events: Columns, kinds: Array, is_last: bool) -> tuple[list[Columns], Array]:
        """Returns the spans that have ended, and the rows of the events that must wait."""
        context, times = self._context, events["time"]
        rows = np.flatnonzero((kinds == Kind.BEGIN) | (kinds == Kind.END))
        rows = rows[np.lexsort((times[rows], events["value"][rows]))]
        keys, is_begin = events["value"][rows], kinds[rows] == Kind.BEGIN
        has_next = np.append(keys[1:] == keys[:-1], False)[: len(rows)]
        is_closed = is_begin & has_next & ~np.roll(is_begin, -1)
        self._unbalanced += int((~is_begin).sum() - is_closed.sum())

        # One that was begun again before it ended lasts until then.
        ends = np.where(has_next, np.roll(times[rows], -1), np.maximum(times[rows], context.end_ns))
        rows, keys, has_ended = rows[is_begin], keys[is_begin], has_next[is_begin] | is_last
        paired = _table(context, events, rows)
        paired |= {"end": ends[is_begin], "is_open": ~is_closed[is_begin]}
        notes = np.flatnonzero(kinds == Kind.METADATA)
        owners = _owners(events["value"][notes], times[notes], keys, paired["start"])
        is_due = np.append(has_ended, True)[owners]
        waiting = np.append(rows[~has_ended], notes[~is_due])
        paired["metadata"], loose = self._attach(events, notes[is_due], owners[is_due], len(rows))
        instants = _table(context, events, np.flatnonzero(kinds == Kind.INSTANT))
        return [self._completed(taken(paired, has_ended)), loose, instants], waiting

    def _completed(self, spans: Columns) -> Columns:
        """Returns the spans with the ends of those that had none."""
        starts, ends, is_open = spans["start"], spans["end"], spans["is_open"]
        # ITT lets an event without an end stand for a moment.
        is_moment = is_open & (spans["type"] == SpanType.EVENT)
        ends[is_moment], is_open[is_moment] = starts[is_moment], False
        # An end that came while nothing was traced is missing, so no span lasts beyond that.
        off_starts = np.array([*(start for start, _ in self._context.off), EVER_NS])
        limits = off_starts[np.searchsorted(off_starts[:-1], starts, "right")]
        is_cut = (ends >= limits) | (is_open & (limits < EVER_NS))
        self._context.log.tally["open"] += int((is_open & ~is_cut).sum())
        ends[:], is_open[is_cut] = np.minimum(ends, limits), True
        return spans

    def _attach(
        self, events: Columns, notes: Array, owners: Array, count: int
    ) -> tuple[Array, Columns]:
        """Returns the metadata of `count` spans, and a row for each note that has no owner."""
        log, number = self._context.log, self._context.number
        pairs: dict[int, dict[str, str]] = defaultdict(dict)
        unowned = []
        columns = owners, events["name"][notes], events["detail"][notes]
        for owner, name, value in zip(*(column.tolist() for column in columns), strict=True):
            if owner < 0:
                unowned.append(number.metadata(((log.text(name, NO_NAME), log.text(value)),)))
            else:
                pairs[owner][log.text(name, NO_NAME)] = log.text(value)
        metadata = np.zeros(count, np.uint32)
        metadata[list(pairs)] = [number.metadata(tuple(each.items())) for each in pairs.values()]
        loose = _table(self._context, events, notes[owners < 0])
        loose["type"][:], loose["domain"][:] = SpanType.METADATA, 0
        return metadata, loose | {"metadata": np.array(unowned, np.uint32)}

    def _counters(self, events: Columns, rows: Array, is_last: bool) -> tuple[Columns, Array]:
        """Returns the values that have ended, and the rows of the events whose values hold on."""
        table = _table(self._context, events, rows) | {"bits": events["value"][rows], "row": rows}
        table["counter"] = table["name"].astype(np.int64) << 32 | table["domain"]
        table = taken(table, np.lexsort((table["start"], table["counter"])))
        differs = [table[name][1:] != table[name][:-1] for name in ("counter", "type", "bits")]
        table = taken(table, np.append(True, np.logical_or.reduce(differs))[: len(rows)])

        counter = table["counter"]
        has_next = np.append(counter[1:] == counter[:-1], False)[: len(counter)]
        last = np.maximum(table["start"], self._context.end_ns)
        table["end"] = np.where(has_next, np.roll(table["start"], -1), last)
        has_ended = has_next | is_last
        has_value = (table["type"] != CounterType.DESTROYED) & (table["end"] >= 0)
        table["start"] = np.maximum(table["start"], 0)
        return taken(table, has_value & has_ended), table["row"][~has_ended]


def _columns(events: Array, tids: Array) -> Columns:
    return {name: events[name] for name in _FIELDS} | {"tid": tids}


def _table(context: Context, events: Columns, rows: Array) -> Columns:
    return {
        "name": context.texts(events["name"][rows], NO_NAME),
        "domain": context.texts(events["detail"][rows]),
        "thread": context.threads(events["tid"][rows]),
        "type": events["type"][rows],
        "start": events["time"][rows],
        "end": events["time"][rows],
    }


def _owners(wanted: Array, times: Array, keys: Array, starts: Array) -> Array:
    """Returns the span that each note, given by its key and time, belongs to, or -1.

    The spans must be sorted by key and start.
    """
    bounds = (np.searchsorted(keys, wanted, side).tolist() for side in ("left", "right"))
    owners = [
        max(bisect_right(starts, time_ns, first, last) - 1, first) if first < last else -1
        for time_ns, first, last in zip(times.tolist(), *bounds, strict=True)
    ]
    return np.array(owners, np.intp)
