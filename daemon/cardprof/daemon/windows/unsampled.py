"""Works out a window's rows of `[unsampled]`: the time of threads that ended before a sample.

An event's count says how much time no sample stands for. Each thread that has ended can account
for up to a period of that. The rest has other causes, such as stolen time, and is left out.
"""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from msgspec import Struct

from cardprof.proto.raw_pb2 import Record, Task
from cardprof.results.index.summary import EventSummary, Thread
from cardprof.store.window import Unsampled

_LEAST_SHARE, _FEWEST_PERIODS = 0.02, 10  # Less is no more than the chance of sampling.
_WAIT_NS = 5 * 10**9  # Counts are read only now and then, so they can show a thread this late.
_LONG_NS = 1 << 62


class Ended(Struct, array_like=True):
    thread: Thread
    end_ns: int
    life_ns: int
    unclaimed: float = 1  # The part of what it can account for that no row stands for yet.


class Balance(Struct):
    """What one event hands on to the next window."""

    missing: float = 0  # What it has counted so far, and no row stands for.
    ended: list[Ended] = []  # The threads that a later count may still give a row.


def ended_in(own: Iterable[Record], every: Iterable[Record], threads: list[Thread]) -> list[Ended]:
    """Returns the threads whose ends are among a window's `own` records."""
    starts = {record.task.tid: record.task.time_ns for record in every if _is(record, Task.FORK)}
    by_tid = {thread.tid: thread for thread in threads}
    return [
        Ended(thread, task.time_ns, task.time_ns - starts.get(task.tid, task.time_ns - _LONG_NS))
        for task in (record.task for record in own if _is(record, Task.EXIT))
        if (thread := by_tid.get(task.tid))
    ]


def _is(record: Record, kind: Task.Kind.ValueType) -> bool:
    return record.task.kind == kind  # Any other record has an empty task, of the kind NAME.


def rows(
    event: EventSummary,
    counted: int,
    lost: int,
    balance: Balance,
    ended: Sequence[Ended],
    end_ns: int,
) -> Iterator[Unsampled]:
    """Yields one event's rows, and brings its balance up to the window's end."""
    period = event.period or event.weight / max(event.samples, 1)
    if event.is_time and event.frequency_hz:
        period = 1e9 / event.frequency_hz
    balance.missing += counted - event.weight - lost * period
    waiting = [*balance.ended, *ended]
    balance.ended = [each for each in waiting if each.end_ns > end_ns - _WAIT_NS]
    if not (period and waiting):
        return
    # Threads of one name come together, so each name's sum is right to within one row.
    waiting.sort(key=lambda each: (each.thread.process, each.thread.name))
    period_ns = period if event.is_time else 1e9 / (event.frequency_hz or 1e9)
    sizes = np.cumsum([e.unclaimed * min(max(e.life_ns, 0) / period_ns, 1) for e in waiting])
    count = int(min(balance.missing / period, sizes[-1]))
    if count >= max(_FEWEST_PERIODS, _LEAST_SHARE * counted / period):
        balance.missing -= count * period
        for each in balance.ended:
            each.unclaimed *= 1 - count / float(sizes[-1])
        for place in np.searchsorted(sizes, (np.arange(count) + 0.5) * sizes[-1] / count).tolist():
            yield Unsampled(event, waiting[place].thread, round(period))
