"""Reads the counted events, and the card's load and memory, at intervals."""

import os
import time
from pathlib import Path

from cardprof.agent.card_context import CardContext
from cardprof.agent.sources.source import SessionContext, Source
from cardprof.proto.raw_pb2 import Counts, Header, Record

_COUNTING_INTERVAL_S = 0.1
_LOOKING_INTERVAL_S = 2.0
_FIRST_LOOK_S = 0.2


def _times_ns(pid: int) -> tuple[int, int] | None:
    """Returns the user and system time of a process with its ended children, unless it is gone."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return None
    tick_ns = 10**9 // os.sysconf("SC_CLK_TCK")
    user, system, children_user, children_system = (int(f) * tick_ns for f in fields[11:15])
    return user + children_user, system + children_system


class CounterReadings(Source):
    interval_s = _COUNTING_INTERVAL_S

    def __init__(self, context: SessionContext) -> None:
        super().__init__(context)
        self._events, self._journal = context.events, context.journal
        self._pid: int | None = None
        self._card: CardContext | None = None
        self._next_look_s = 0.0
        self._times_before: tuple[int, int] | None = None

    def describe(self, header: Header) -> None:
        header.counted.extend(self._events.counted)

    def start(self, pid: int | None) -> None:
        self._pid, self._next_look_s = pid, time.monotonic() + _FIRST_LOOK_S
        self._times_before = _times_ns(pid) if pid else None

    def drain(self) -> None:
        is_due = time.monotonic() >= self._next_look_s
        if self.context.switch.is_on and (is_due or self._events.counted):
            self._journal.add(Record(counts=self._counts(with_sampled=is_due)))
        if is_due:
            self._next_look_s = time.monotonic() + _LOOKING_INTERVAL_S
            self._look(is_last=False)
        if not self._events.counted:
            self.interval_s = max(self._next_look_s - time.monotonic(), 0)

    def stop(self, end_ns: int) -> None:
        counts = self._counts(with_sampled=True)
        counts.time_ns = end_ns
        self._journal.add(Record(counts=counts))
        if self._card:
            self._look(is_last=True)

    def _counts(self, with_sampled: bool) -> Counts:
        counts, before = self._events.counts(with_sampled), self._times_before
        if self.context.switch.was_ever_off:  # Linux's times would include the rest.
            return counts
        if with_sampled and self._pid and before and (now := _times_ns(self._pid)):
            counts.user_ns, counts.system_ns = (
                max(now[0] - before[0], 0),
                max(now[1] - before[1], 0),
            )
        return counts

    def _look(self, is_last: bool) -> None:
        try:
            self._card = self._card or CardContext(self._pid, self._events.program_cpu_ns)
            self._journal.add(Record(context=self._card.look(is_last)))
        except OSError as error:  # A service may be kept from parts of /proc and /sys.
            self._journal.note(f"The card's load and memory could not be read: {error}.")
