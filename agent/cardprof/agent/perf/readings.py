"""What a session reads at intervals: its counters, and the card's context."""

import time

from cardprof.agent.card_context import CardContext
from cardprof.agent.perf.events import Events
from cardprof.agent.spool.journal import Journal
from cardprof.proto.raw_pb2 import Record

_COUNTING_INTERVAL_S = 0.1
_LOOKING_INTERVAL_S = 2.0
_FIRST_LOOK_S = 0.2


class Readings:
    def __init__(self, events: Events, journal: Journal, pid: int | None) -> None:
        self._events, self._journal, self._pid = events, journal, pid
        self._context: CardContext | None = None
        self._next_look_s = time.monotonic() + _FIRST_LOOK_S

    def step(self) -> float:
        is_due = time.monotonic() >= self._next_look_s
        if is_due or self._events.counted:
            self._journal.add(Record(counts=self._events.counts(with_sampled=is_due)))
        if is_due:
            self._next_look_s = time.monotonic() + _LOOKING_INTERVAL_S
            self._look(is_last=False)
        if self._events.counted:
            return _COUNTING_INTERVAL_S
        return max(self._next_look_s - time.monotonic(), 0)

    def finish(self, end_ns: int) -> None:
        counts = self._events.counts(with_sampled=True)
        counts.time_ns = end_ns
        self._journal.add(Record(counts=counts))
        if self._context:
            self._look(is_last=True)

    def _look(self, is_last: bool) -> None:
        try:
            self._context = self._context or CardContext(self._pid, self._events.program_cpu_ns)
            self._journal.add(Record(context=self._context.look(is_last)))
        except OSError as error:  # A service may be kept from parts of /proc and /sys.
            self._journal.note(f"The card's load and memory could not be read: {error}.")
