"""The part of the carry that describes the shims' logs, and the count of what they lost.

A command belongs to the window in which it arrived. Its name, its stack and its call may be older.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np
from msgspec import Struct

from cardprof.common import vendors
from cardprof.daemon.windows.processes import Processes
from cardprof.proto.raw_pb2 import Record, Trace
from cardprof.results.trace import gpu_log
from cardprof.results.trace.arrays import Array, groups
from cardprof.results.trace.records import COMMAND, EVENT, CallType, HandoverType, Kind, Purpose

_LASTING = (Kind.DEVICE, Kind.PYTHON_CODE, Kind.DETACH)
# Of these kinds, the newest is enough for each type and thread.
_REPLACED = (Kind.THREAD_NAME, Kind.PAUSE, Kind.RESUME, Kind.COLLECTED, Kind.HANDOVER)
_USED = (*_LASTING, *_REPLACED, Kind.CALL, Kind.PROBLEM)
_LONGEST_QUEUED_NS = 60 * 10**9  # For the calls that need not give a command.
_MOST_WAITING = 100_000
_EVENTS_A_RECORD = 1 << 13


class LogState(Struct):
    """What the carry has of a log, beside its records."""

    dropped: int = 0  # The totals so far.
    damaged: int = 0
    unfinished: int = 0  # Calls that make a command, less the commands.
    early: list[int] = []  # The numbers of the calls whose commands came before them.


def _array(data: bytes, kind: np.dtype[np.void]) -> Array:
    return np.frombuffer(data, kind, len(data) // kind.itemsize)


def narrowed(record: Record) -> Record:
    """Returns a part of a log without what no window uses, or would count again in each."""
    part = record.trace
    if not part.data:
        record = Record(trace=part)
        record.trace.dropped = record.trace.misused = record.trace.damaged = 0
    elif part.lane == Trace.EVENTS:
        events = _array(part.data, EVENT)
        if not (is_used := np.isin(events["kind"], _USED)).all():
            record = Record(trace=part)
            record.trace.data = events[is_used].tobytes()
            return record if is_used.any() else Record()
    return record


class Traces:
    """Shortens the logs' records, and counts in `losses` what they lost since the last window."""

    def __init__(self, records: list[Record], states: dict[int, LogState]) -> None:
        self.states, self.losses = states, Counter[str]()
        self.has_ended_gpu_log = False
        self._logs: dict[int, list[Trace]] = defaultdict(list)
        for part in (record.trace for record in records if record.HasField("trace")):
            self._logs[part.stream].append(part)

    def carried(self, processes: Processes, horizon_ns: int, is_last: bool) -> Iterator[Record]:
        for stream, parts in self._logs.items():
            state, totals = self.states.setdefault(stream, LogState()), Trace()
            for part in (part for part in parts if not part.data):
                tids = dict(totals.tids)
                totals.CopyFrom(part)
                totals.tids.update(tids | dict(part.tids))
            totals.seen_ns = max(part.seen_ns for part in parts)
            self.losses["dropped"] += max(totals.dropped - state.dropped, 0)
            self.losses["damaged"] += max(totals.damaged - state.damaged, 0)
            state.dropped, state.damaged = totals.dropped, totals.damaged
            events = list(_events(totals, parts, state, horizon_ns))
            image = processes.history.image_at(totals.pid, totals.opened_ns)
            if totals.pid and processes.is_alive(image):
                yield Record(trace=totals)
                lasting = (p for p in parts if p.data and p.lane in (Trace.TEXTS, Trace.STACKS))
                yield from (Record(trace=part) for part in (*lasting, *events))
                if not is_last:
                    continue
            else:
                del self.states[stream]
            self.has_ended_gpu_log |= vendors.of_api(totals.api) is not None
            # With drops, nobody knows whether a call or its command is missing.
            self.losses["unfinished"] += 0 if totals.dropped else max(state.unfinished, 0)
            state.unfinished = 0


def _events(totals: Trace, parts: list[Trace], state: LogState, horizon_ns: int) -> Iterator[Trace]:
    """Yields the events that are still needed, and brings `state` up to date."""
    listed = [(p, _array(p.data, EVENT)) for p in parts if p.lane == Trace.EVENTS]
    events = np.concatenate([np.empty(0, EVENT), *(each for _, each in listed)])
    sizes = [len(each) for _, each in listed]
    tids = np.repeat([part.tid for part, _ in listed], sizes).astype(np.int64)
    # A carried part has no time of its own.
    is_new = np.repeat([part.seen_ns > 0 for part, _ in listed], sizes).astype(bool)
    arrived = (_array(part.data, COMMAND) for part in parts if part.lane == Trace.COMMANDS)
    commands = np.concatenate([np.empty(0, COMMAND), *arrived])
    commands = commands[commands["purpose"] < Purpose.MEASURED]

    kinds, types = events["kind"], events["type"]
    is_call = kinds == Kind.CALL
    is_launch = is_call & (types == CallType.MAKES_COMMAND)
    is_kept = np.isin(kinds, _LASTING)
    is_kept |= (kinds == Kind.HANDOVER) & (events["time"] >= horizon_ns - _LONGEST_QUEUED_NS)
    is_kept &= (kinds != Kind.HANDOVER) | (types != HandoverType.WORKER)
    replaced = np.flatnonzero(np.isin(kinds, _REPLACED))[::-1]
    keys = (tids << 16 | kinds.astype(np.int64) << 8 | types)[replaced]
    is_kept[replaced[np.unique(keys, return_index=True)[1]]] = True
    if vendor := vendors.of_api(totals.api):  # Its commands get their stacks from their calls.
        numbers = commands["correlation"]
        is_open = ~np.isin(events["more"], np.append(numbers, np.array(state.early, np.uint32)))
        state.early = np.setdiff1d(numbers, events["more"][is_call])[-_MOST_WAITING:].tolist()
        is_kept[np.flatnonzero(is_launch & is_open)[-_MOST_WAITING:]] = True
        state.unfinished = int((is_launch & is_open).sum())
        may_get_more = (types == CallType.MAKES_COMMANDS) | is_open & (types != CallType.PLAIN)
        is_kept |= is_call & may_get_more & (events["time"] >= horizon_ns - _LONGEST_QUEUED_NS)
        for row in np.flatnonzero(kinds == Kind.PROBLEM):
            losses = gpu_log.reader(vendor).losses(events[row : row + 1])
            is_kept[row] = not losses.get("dropped_commands")
    else:
        state.unfinished += int((is_launch & is_new).sum()) - len(commands)
        is_kept[np.flatnonzero(is_call)[-1:]] = True  # It shows that the process is traced.
    events, tids = events[is_kept], tids[is_kept]
    for rows in groups(tids):
        for first in range(0, len(rows), _EVENTS_A_RECORD):
            data = events[rows[first : first + _EVENTS_A_RECORD]].tobytes()
            yield Trace(stream=totals.stream, lane=Trace.EVENTS, tid=int(tids[rows[0]]), data=data)
