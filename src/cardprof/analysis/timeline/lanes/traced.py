"""The lanes of queues, API calls, tasks, frames and counters."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np

from cardprof.analysis.gpu.series import Series, series
from cardprof.analysis.select.selection import Selection
from cardprof.analysis.select.spans import to_session_ns
from cardprof.analysis.table import Row
from cardprof.analysis.timeline import counts, links
from cardprof.analysis.timeline.lanes.amounts import Load, Steps
from cardprof.analysis.timeline.lanes.lane import Lane
from cardprof.analysis.timeline.lanes.marks import Marks
from cardprof.analysis.timeline.lanes.sampled import OVERVIEW
from cardprof.results.result import Card
from cardprof.results.trace import allocations
from cardprof.results.trace.arrays import Array, groups
from cardprof.results.trace.records import CounterType, Purpose, SpanType
from cardprof.results.trace.tables import Columns

QUEUES, CALLS, TASKS, FRAMES, COUNTERS = "Device queues", "API calls", "Tasks", "Frames", "Counters"
GPU, MEMORY = "GPU counters", "Device memory"


def _fullest_first(key: Array, among: Array | None = None) -> list[Array]:
    found = groups(key) if among is None else (among[rows] for rows in groups(key[among]))
    return sorted(_narrowed(found), key=len, reverse=True)


def _narrowed(found: Iterable[Array]) -> Iterator[Array]:
    """Returns row numbers in the smallest type that holds them, since each lane keeps its own."""
    return (rows.astype(np.min_scalar_type(rows[-1])) for rows in found)


def _marks(card: Card, table: Columns, rows: Array) -> Marks:
    def details(places: Array) -> Columns:
        chosen, found = rows[places], {}
        if "node" in table:  # A call or a command, each of which leads to the other.
            found["row"] = chosen
        if "purpose" in table:
            found["queued_ns"] = to_session_ns(card, table["queued"][chosen])
            found["is_kernel"] = table["purpose"][chosen] == Purpose.KERNEL
            found["bytes"] = table["bytes"][chosen]
        return found

    columns = {f"{name}_ns": to_session_ns(card, table[name][rows]) for name in ("start", "end")}
    columns["name"] = table["name"][rows]
    if "is_slow" in table:
        columns["outlier"] = table["is_slow"][rows]
    card.index.trace.release()
    return Marks(columns, card.index.trace.lists.texts, details)


def _load(card: Card, starts: Array, ends: Array) -> Load:
    card.index.trace.release()
    return Load(to_session_ns(card, starts), to_session_ns(card, ends))


def _waiting(card: Card, table: Columns, rows: Array) -> Load:
    return _load(card, table["queued"][rows], table["start"][rows])


def _busy(card: Card, table: Columns, rows: Array) -> Load:
    ends = table["end"][rows]
    return _load(card, ends - table["exclusive"][rows], ends)


def _devices(card: Card) -> Iterator[Lane]:
    table, texts = card.index.trace.table("commands"), card.index.trace.lists.texts
    for rows in _narrowed(groups(table["device"])):
        facts = {"unit": "share", "most": 1, "device": texts[table["device"][rows[0]]]}
        yield Lane(OVERVIEW, "Device busy", partial(_busy, card, table, rows), facts=facts)


def _queues(card: Card) -> Iterator[Lane]:
    table, texts = card.index.trace.table("commands"), card.index.trace.lists.texts
    for rows in _fullest_first(table["queue"]):
        title = f"Queue {table['queue'][rows[0]]}"
        owner = card.index.trace.lists.threads[table["thread"][rows[0]]]
        facts: Row = {"device": texts[table["device"][rows[0]]], "table": links.COMMANDS}
        facts |= {"queue": int(table["queue"][rows[0]])}
        yield Lane(QUEUES, title, partial(_marks, card, table, rows), None, facts, owner)
        facts = {"unit": "commands", "is_waiting": True, "most": 1}
        yield Lane(QUEUES, "waiting", partial(_waiting, card, table, rows), None, facts, owner)


def _spans(card: Card) -> Iterator[Lane]:
    calls, spans = card.index.trace.table("calls"), card.index.trace.table("spans")
    lists, is_frame = card.index.trace.lists, spans["type"] == SpanType.FRAME
    for group, table, among in ((CALLS, calls, None), (TASKS, spans, np.flatnonzero(~is_frame))):
        for rows in _fullest_first(table["thread"], among):
            thread = lists.threads[table["thread"][rows[0]]]
            facts = {"table": links.CALLS} if group == CALLS else {}
            yield Lane(group, thread.name, partial(_marks, card, table, rows), thread, facts)
    for rows in _fullest_first(spans["domain"], np.flatnonzero(is_frame)):
        title = lists.texts[spans["domain"][rows[0]]] or "frames"
        owner = lists.threads[spans["thread"][rows[0]]]
        is_of_one = len({lists.threads[n].pid for n in np.unique(spans["thread"][rows])}) == 1
        yield Lane(
            FRAMES, title, partial(_marks, card, spans, rows), owner=owner if is_of_one else None
        )


def _counter(card: Card, table: Columns, rows: Array) -> Steps:
    bits, kinds = table["bits"][rows], table["type"][rows]
    whole = np.where(kinds == CounterType.UNSIGNED, bits.view(np.uint64), bits)
    values = np.where(kinds == CounterType.REAL, bits.view(np.float64), whole)
    starts, ends = (to_session_ns(card, table[name][rows]) for name in ("start", "end"))
    return Steps(starts, ends, values)


def _counted(rows: list[Row]) -> Steps:
    starts, ends = (np.array([row[name] for row in rows]) for name in ("start_ns", "end_ns"))
    return Steps(starts, ends, np.array([row["per_second"] for row in rows], np.float64))


def _counters(card: Card) -> Iterator[Lane]:
    table, lists = card.index.trace.table("counters"), card.index.trace.lists
    pids = np.array([thread.pid for thread in lists.threads], np.uint32)[table["thread"]]
    for named in groups(table["name"].astype(np.uint64) << np.uint64(32) | table["domain"]):
        for rows in _fullest_first(pids, named):  # Each process has a counter of its own.
            title = lists.texts[table["name"][rows[0]]]
            owner, group, facts = lists.threads[table["thread"][rows[0]]], COUNTERS, Row()
            if lists.texts[table["domain"][rows[0]]] == allocations.DOMAIN:
                group, facts = MEMORY, {"unit": "bytes", "pid": owner.pid}
                title = title.removeprefix(allocations.TITLE)
            yield Lane(group, title, partial(_counter, card, table, rows), None, facts, owner)
    events = defaultdict(list)
    for row in counts.over_time(card.result, Selection({"card": [card.entry.name]}), None)[0]:
        events[row["name"], row["unit"]].append(row)
    for (name, unit), readings in events.items():
        yield Lane(COUNTERS, name, partial(_counted, readings), facts={"unit": f"{unit or ''}/s"})


def _readings(card: Card, curve: Series) -> Steps:
    return Steps(to_session_ns(card, curve.start), to_session_ns(card, curve.end), curve.value)


def _gpu_counters(card: Card) -> Iterator[Lane]:
    every = series(card)
    is_one_device = len({curve.device for curve in every}) == 1
    for curve in every:
        facts: Row = {"unit": curve.unit, "most": int(curve.unit == "share")}
        if curve.unit == "bytes/s" and curve.peak is not None and len(curve.peak):
            facts["most"] = facts["peak"] = float(np.median(curve.peak))
        facts |= {} if is_one_device else {"device": curve.device}
        yield Lane(GPU, curve.name, partial(_readings, card, curve), facts=facts)


def of_trace(card: Card) -> Iterator[Lane]:
    yield from _devices(card)
    yield from _queues(card)
    yield from _gpu_counters(card)
    yield from _spans(card)
    yield from _counters(card)
