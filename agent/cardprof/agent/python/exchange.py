"""Drives the exchange of agent/shims/python/exchange/, and opens the timers that it holds."""

import ctypes
import enum
import fcntl
import os
import signal
import struct
from collections.abc import Sequence
from ctypes import c_int64, c_size_t, c_uint32, c_uint64, c_void_p

from cardprof.agent.perf.event_attributes import DEFAULT_FREQUENCY_HZ
from cardprof.agent.perf.event_trial import Choice, changed, refusal
from cardprof.agent.perf.events import Events
from cardprof.agent.perf.filter import Hooks, fields_of
from cardprof.agent.perf.open_event import ANY_CPU
from cardprof.agent.processes.users import User, signalling_as
from cardprof.agent.system_calls import perf_event_open
from cardprof.common import sample_clock
from cardprof.common.native import native_path
from cardprof.common.perf_abi import SOFTWARE_EVENTS, Attributes, EventType, Flag, Sample

_REMOVE_ON_EXEC = 1 << 36  # Linux 5.13
_SET_OWNER, _OWNER_IS_THREAD = 15, 0  # F_SETOWN_EX, F_OWNER_TID
_DESCRIPTION_BYTES = 2 << 20
# A timer's period, as a share of the event's. The two then never keep step, and answers do not run
# short when chance gives the event more of a thread's time in user mode.
_PERIOD_SHARE = 0.93
_SHORTEST_PERIOD_NS = 100_000

_library = ctypes.CDLL(native_path("libcardprof_exchange.so"))
_library.cardprof_new_exchange.argtypes = (*[c_uint32] * 4, c_void_p, c_uint32, c_int64)
_library.cardprof_new_exchange.restype = c_void_p
_library.cardprof_take_descriptions.restype = c_size_t


class LogState(enum.IntEnum):
    """What came of opening a shim's log."""

    UNUSABLE = 0
    UNKNOWN_INTERPRETER = 1
    OPEN = 2


class Exchange:
    """Gives a session's samples Python frames, from when it is made until it is closed."""

    def __init__(self, events: Events) -> None:
        first = events.sampled_choices[0]
        period_ns = _period_ns(first)
        self._timer = _timer_attributes(period_ns or 10**9 // DEFAULT_FREQUENCY_HZ)
        self._filters = events.filters
        ids = [
            number
            for choice, event in zip(events.sampled_choices, events.descriptions, strict=True)
            if choice is first or (choice.encoding.core_type and _is_cycles(choice))
            for number in event.ids
        ]
        task, chain = fields_of(first.attributes.sample_type)
        cpu = chain - 2 if first.attributes.sample_type & Sample.PERIOD else chain - 1
        self._descriptions = (ctypes.c_char * _DESCRIPTION_BYTES)()
        self._handle = c_void_p(
            _library.cardprof_new_exchange(
                task, cpu, chain, bool(period_ns), _array(ids), len(ids), sample_clock.OWN_SHIFT_NS
            )
        )
        for running in self._filters:
            hooks = Hooks()
            if not (self._handle and _library.cardprof_new_feed(self._handle, ctypes.byref(hooks))):
                raise MemoryError
            running.set_hooks(hooks)

    def add_log(self, pid: int, file: int) -> LogState:
        """Starts to read a process's log. The file must be sealed against shrinking."""
        return LogState(_library.cardprof_add_python_log(self._handle, pid, file))

    def end_log(self, pid: int) -> bool:
        """Stops a process's timers, and returns whether it had taken their signal for itself."""
        return bool(_library.cardprof_end_python_log(self._handle, pid))

    def add_timer(self, pid: int, tid: int, user: User) -> None:
        """Starts to signal a thread of `user`. Raises OSError.

        The agent holds the only descriptor, so the signals stop by themselves if the agent dies.
        """
        descriptor = perf_event_open(self._timer, tid, ANY_CPU)
        try:
            with signalling_as(user):
                fcntl.fcntl(descriptor, _SET_OWNER, struct.pack("ii", _OWNER_IS_THREAD, tid))
            fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(descriptor, fcntl.F_SETFL, os.O_ASYNC)
        except OSError:
            os.close(descriptor)
            raise
        _library.cardprof_add_timer(self._handle, pid, tid, descriptor)

    def switch_timers(self, is_on: bool) -> None:
        _library.cardprof_switch_timers(self._handle, is_on)

    def end_timer(self, tid: int) -> None:
        _library.cardprof_end_timer(self._handle, tid)

    def take_descriptions(self) -> bytes:
        """Returns the descriptions of code objects that have arrived since the last call."""
        size = _library.cardprof_take_descriptions(self._handle, self._descriptions)
        return ctypes.string_at(self._descriptions, size)

    def close(self) -> None:
        for running in self._filters:
            running.set_hooks(Hooks())
        _library.cardprof_free_exchange(self._handle)


def _array(numbers: Sequence[int]) -> "ctypes.Array[c_uint64]":
    return (c_uint64 * len(numbers))(*numbers)


def _is_cycles(choice: Choice) -> bool:
    return choice.attributes.type == EventType.HARDWARE and not choice.attributes.config % (1 << 32)


def _period_ns(choice: Choice) -> int:
    """Returns the CPU time between the event's samples, or 0 if a timer cannot stand in for it."""
    attributes, is_clock = choice.attributes, choice.encoding.unit == "ns"
    if attributes.flags & Flag.FREQ and (is_clock or _is_cycles(choice)):
        period_ns = 10**9 // int(attributes.period_or_frequency)
    else:
        period_ns = int(attributes.period_or_frequency) if is_clock else 0
    return period_ns if period_ns >= _SHORTEST_PERIOD_NS else 0


def _timer_attributes(period_ns: int) -> Attributes:
    """Returns a clock that ticks only in user mode, so that its signal interrupts no system call.

    A hardware event would not do: it can overflow a moment after the thread has entered Linux.
    """
    timer = Attributes(
        type=EventType.SOFTWARE,
        config=SOFTWARE_EVENTS.index("task-clock"),
        period_or_frequency=int(period_ns * _PERIOD_SHARE),
        flags=Flag.DISABLED | Flag.EXCLUDE_KERNEL | Flag.EXCLUDE_HV,
    )
    ending_at_exec = changed(timer, _REMOVE_ON_EXEC)
    return timer if refusal(ending_at_exec) else ending_at_exec
