"""One event of a session, with a descriptor for each thread and CPU that it was opened on."""

import errno
import fcntl
import os
import select
import struct
import threading
from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import NamedTuple

from cardprof.agent.perf import event_trial
from cardprof.agent.perf.event_trial import EVERY_PROCESS, changed
from cardprof.agent.system_calls import perf_event_open
from cardprof.common.errors import CardprofError
from cardprof.common.perf_abi import FORMAT_TIMES, Attributes, Flag

ANY_CPU = -1
_ENABLE, _DISABLE = 0x2400, 0x2401


class Reading(NamedTuple):
    """An event's total, how long it was enabled and had a counter, and its lost records."""

    value: int = 0
    enabled_ns: int = 0
    running_ns: int = 0
    lost: int = 0


class _Opened(NamedTuple):
    descriptor: int
    tid: int
    cpu: int

    def read(self) -> Reading:
        return Reading(*struct.unpack("4Q", os.read(self.descriptor, 32).ljust(32, b"\0")))


def _total(parts: Iterable[Reading]) -> Reading:
    return Reading(*map(sum, zip(*parts, strict=True)))


class OpenEvent:
    def __init__(self, name: str, attributes: Attributes) -> None:
        self.name, self._attributes = name, changed(attributes)
        self._attributes.read_format |= FORMAT_TIMES
        self._lock = threading.Lock()  # No descriptor is closed while another thread uses it.
        self._opened: list[_Opened] = []
        self._closed: dict[int, Reading] = {}  # By CPU: the total of the descriptors that are gone.
        self._leaders: list[int] = []
        self._waiting: list[int] = []  # The leaders that `enable` has yet to start.

    def open(self, tid: int, cpu: int, on_exec: bool, leader: int = -1) -> int:
        """Opens the event for a thread and all that it starts, and returns the descriptor.

        It counts from the thread's next exec if `on_exec`, and otherwise from `enable`.
        """
        flags = 0 if tid == EVERY_PROCESS else Flag.INHERIT
        if leader < 0:
            flags |= Flag.DISABLED | (Flag.ENABLE_ON_EXEC if on_exec else 0)
        try:
            descriptor = perf_event_open(changed(self._attributes, flags), tid, cpu, leader)
        except ProcessLookupError:
            raise
        except OSError as error:
            raise self._explained(error, tid, cpu) from None
        self._opened.append(_Opened(descriptor, tid, cpu))
        if leader < 0:
            self._leaders.append(descriptor)
            if not on_exec:
                self._waiting.append(descriptor)
        return descriptor

    def _explained(self, error: OSError, tid: int, cpu: int) -> CardprofError:
        if isinstance(error, PermissionError):
            if tid == EVERY_PROCESS:
                return event_trial.denial(whole_card=True)
            return CardprofError(
                f"may not sample process {tid}: it is another user's, or protected; "
                "record as its owner, or give the agent CAP_SYS_PTRACE"
            )
        if error.errno == errno.EMFILE:
            return CardprofError(
                "ran out of file descriptors, of which each thread takes one for each CPU and "
                "event; raise `ulimit -Hn` (LimitNOFILE for a service)"
            )
        return CardprofError(
            f"CPU {cpu} refuses {self.name} ({error.strerror}); `cardprof events` lists what works"
        )

    def enable(self) -> None:
        with self._lock:
            while self._waiting:
                fcntl.ioctl(self._waiting.pop(), _ENABLE)

    def disable(self) -> None:
        """Stops the event until the next `enable`. A group stops with its leader."""
        with self._lock:
            self._waiting = list(self._leaders)
            for descriptor in self._waiting:
                fcntl.ioctl(descriptor, _DISABLE)

    def read(self, cpus: Collection[int] | None = None) -> Reading:
        """Returns the sum over those CPUs, or over all.

        A pinned event that has lost its counter adds nothing.
        """
        with self._lock:
            parts = [each.read() for each in self._opened if cpus is None or each.cpu in cpus]
            parts += [total for cpu, total in self._closed.items() if cpus is None or cpu in cpus]
        return _total(parts)

    def ended_threads(self) -> set[int]:
        """Returns the threads that have ended, together with all that they started.

        Linux tells this only of an event that writes to a ring. Asking uses up the ring's signal
        that it has new records.
        """
        poll = select.poll()
        for each in self._opened:
            poll.register(each.descriptor, 0)
        hung_up = {descriptor for descriptor, _ in poll.poll(0)}
        living = {each.tid for each in self._opened if each.descriptor not in hung_up}
        return {each.tid for each in self._opened} - living

    def close_for(self, tids: Collection[int]) -> None:
        """Closes these threads' descriptors. What they have counted stays in every reading."""
        with self._lock:
            gone = {each.descriptor: each for each in self._opened if each.tid in tids}
            for each in gone.values():
                self._closed[each.cpu] = _total(
                    [self._closed.get(each.cpu, Reading()), each.read()]
                )
            self._opened = [each for each in self._opened if each.descriptor not in gone]
            for descriptors in (self._leaders, self._waiting):
                descriptors[:] = [each for each in descriptors if each not in gone]
            for descriptor in gone:
                os.close(descriptor)

    def close(self) -> None:
        self._leaders, self._waiting = [], []
        while self._opened:
            with suppress(OSError):
                os.close(self._opened.pop().descriptor)
