"""Pairs begins with ends, and turns a counter's changes into the spans in which each value held."""

from bisect import bisect_right
from collections import defaultdict

import numpy as np

from cardprof.results.pauses import EVER_NS
from cardprof.results.trace.arrays import Array
from cardprof.results.trace.context import Context
from cardprof.results.trace.log import NO_NAME
from cardprof.results.trace.records import CounterType, Kind, SpanType
from cardprof.results.trace.tables import Columns


def spans(context: Context, events: Array, tids: Array) -> list[Columns]:
    kinds, times, tally = events["kind"], events["time"], context.log.tally
    rows = np.flatnonzero((kinds == Kind.BEGIN) | (kinds == Kind.END))
    rows = rows[np.lexsort((times[rows], events["value"][rows]))]
    keys, is_begin = events["value"][rows], kinds[rows] == Kind.BEGIN
    has_next = np.append(keys[1:] == keys[:-1], False)[: len(rows)]
    is_closed = is_begin & has_next & ~np.roll(is_begin, -1)
    if not context.off:  # Otherwise the begin may have come while nothing was traced.
        tally["unbalanced"] += int((~is_begin).sum() - is_closed.sum())

    # One that was begun again before it ended lasts until then.
    ends = np.where(has_next, np.roll(times[rows], -1), np.maximum(times[rows], context.end_ns))
    rows, keys, ends, is_open = rows[is_begin], keys[is_begin], ends[is_begin], ~is_closed[is_begin]
    paired = _table(context, events, tids, rows) | {"end": ends, "is_open": is_open}
    # ITT lets an event without an end stand for a moment.
    is_moment = is_open & (paired["type"] == SpanType.EVENT)
    ends[is_moment], is_open[is_moment] = paired["start"][is_moment], False
    # An end that came while nothing was traced is missing, so no span lasts beyond that.
    off_starts = np.array([*(start for start, _ in context.off), EVER_NS])
    limits = off_starts[np.searchsorted(off_starts[:-1], paired["start"], "right")]
    is_cut = (ends >= limits) | (is_open & (limits < EVER_NS))
    tally["open"] += int((is_open & ~is_cut).sum())
    ends[:], is_open[is_cut] = np.minimum(ends, limits), True

    notes = np.flatnonzero(kinds == Kind.METADATA)
    paired["metadata"], unowned = _attach(context, events[notes], keys, paired["start"])
    loose = _table(context, events, tids, notes[unowned])
    loose["type"][:], loose["domain"][:] = SpanType.METADATA, 0
    loose["metadata"] = np.array(
        [context.number.metadata((_pair(context, note),)) for note in events[notes[unowned]]], int
    )
    return [paired, loose, _table(context, events, tids, np.flatnonzero(kinds == Kind.INSTANT))]


def _table(context: Context, events: Array, tids: Array, rows: Array) -> Columns:
    return {
        "name": context.texts(events["name"][rows], NO_NAME),
        "domain": context.texts(events["detail"][rows]),
        "thread": context.threads(tids[rows]),
        "type": events["type"][rows],
        "start": events["time"][rows],
        "end": events["time"][rows],
    }


def _pair(context: Context, note: np.void) -> tuple[str, str]:
    return context.log.text(int(note["name"]), NO_NAME), context.log.text(int(note["detail"]))


def _attach(context: Context, notes: Array, keys: Array, starts: Array) -> tuple[Array, list[int]]:
    """Returns each span's metadata, and the notes that have no span.

    The spans must be sorted by key.
    """
    pairs: dict[int, dict[str, str]] = defaultdict(dict)
    unowned = []
    bounds = (np.searchsorted(keys, notes["value"], side).tolist() for side in ("left", "right"))
    for number, (note, first, last) in enumerate(zip(notes, *bounds, strict=True)):
        if first == last:
            unowned.append(number)
        else:
            span = max(bisect_right(starts, note["time"], first, last) - 1, first)
            pairs[span].update([_pair(context, note)])
    metadata = np.zeros(len(keys), np.uint32)
    metadata[list(pairs)] = [
        context.number.metadata(tuple(each.items())) for each in pairs.values()
    ]
    return metadata, unowned


def counters(context: Context, events: Array, tids: Array) -> Columns:
    rows = np.flatnonzero(events["kind"] == Kind.COUNTER)
    table = _table(context, events, tids, rows) | {"bits": events["value"][rows]}
    counter = table["name"].astype(np.int64) << 32 | table["domain"]
    order = np.lexsort((table["start"], counter))
    counter, types, bits = counter[order], table["type"][order], table["bits"][order]
    is_repeat = (counter[1:] == counter[:-1]) & (types[1:] == types[:-1]) & (bits[1:] == bits[:-1])
    is_change = np.append(True, ~is_repeat)[: len(order)]
    table, counter = (
        {n: column[order[is_change]] for n, column in table.items()},
        counter[is_change],
    )

    has_next = np.append(counter[1:] == counter[:-1], False)[: len(counter)]
    last = np.maximum(table["start"], context.end_ns)
    table["end"] = np.where(has_next, np.roll(table["start"], -1), last)
    has_value = (table["type"] != CounterType.DESTROYED) & (table["end"] >= 0)
    table["start"] = np.maximum(table["start"], 0)
    return {name: column[has_value] for name, column in table.items()}
