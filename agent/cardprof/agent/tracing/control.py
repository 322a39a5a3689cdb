"""Steers a shim through the control block of its trace log. See shims/log/control.h."""

import enum
import os
import struct
from collections.abc import Mapping
from typing import NamedTuple

from cardprof.agent import system_calls

_OFFSET, _VERSION = 0x28000, 1
_WORD = struct.Struct("I")
_STATE, _GATE, _ANSWERED, _SETTINGS = (_OFFSET + _WORD.size * number for number in (1, 2, 3, 4))
_SETTINGS_BYTES = 16384
_WISHES = struct.Struct("4I6Q")
_READ, _TRACING, _HELD, _ENDING, _SESSION = 1, 2, 4, 8, 16
_NEW_STATE = _SESSION | _READ | _TRACING


class Gate(enum.IntEnum):
    """What a thread does before it begins a capture range, or resumes."""

    ASK = 0
    OPEN = 1
    SHUT = 2


class Wishes(NamedTuple):
    """What the program has written. The times are 0 for what has not happened."""

    has_follower: int
    followed: int
    asked: int
    open_ranges: int
    range_ended_ns: int
    detached_ns: int
    host_paused_ns: int
    devices_paused_ns: int
    host_resumed_ns: int
    devices_resumed_ns: int


class Control:
    """One log's control block. Its methods raise OSError if the program has damaged the file."""

    def __init__(self, file: int, pid: int, is_launched: bool) -> None:
        self.pid, self._file = pid, file
        self._state: int
        version, self._state = struct.unpack("2I", self._bytes(_OFFSET, 2 * _WORD.size))
        if version != _VERSION and is_launched:  # The shim is ours, so `mend` has work to do.
            self._state = _NEW_STATE
        elif version != _VERSION:
            raise OSError(0, "its shim is of another version of cardprof; start the process again")

    @property
    def is_new(self) -> bool:
        """Whether the shim still traces as it has done since it made the log."""
        return self._state == _NEW_STATE

    def begin_session(self, settings: Mapping[bytes, bytes]) -> None:
        """Makes a prepared process's shim start anew at the next `set_tracing`."""
        self.release()
        self._state = (self._state + _SESSION) % (1 << 32)
        self.set_settings(settings)
        os.pwrite(self._file, bytes(_WISHES.size - 8), _SETTINGS + _SETTINGS_BYTES + 8)
        self.answer(0)

    def set_settings(self, settings: Mapping[bytes, bytes]) -> None:
        text = b"".join(b"%s=%s\0" % pair for pair in settings.items())
        if len(text) >= _SETTINGS_BYTES:
            raise OSError(0, "the session's settings are too long for it; name fewer kernels")
        os.pwrite(self._file, text.ljust(_SETTINGS_BYTES, b"\0"), _SETTINGS)

    def set_tracing(self, is_on: bool) -> None:
        self._set_flags(_READ | _HELD | (_TRACING if is_on else 0))

    def end(self) -> None:
        """Tells the shim to stop tracing, and to write all that it still holds."""
        self._set_flags(_READ | _HELD | _ENDING)

    def release(self) -> None:
        """Tells the shim that nobody reads the log any more."""
        self._set_flags(0)

    def set_gate(self, gate: Gate) -> None:
        self._write(_GATE, gate)

    def answer(self, question: int) -> None:
        """Lets the threads go on that wait for this number of `Wishes.asked`, or a lower one."""
        self._write(_ANSWERED, question)

    def wishes(self) -> Wishes:
        return Wishes(*_WISHES.unpack(self._bytes(_SETTINGS + _SETTINGS_BYTES, _WISHES.size)))

    def mend(self) -> bool:
        """Returns whether the program has overwritten the block, and then restores it."""
        if self._bytes(_OFFSET, _WORD.size) == _WORD.pack(_VERSION):
            return False
        os.pwrite(self._file, bytes(_WISHES.size), _SETTINGS + _SETTINGS_BYTES)
        self._write(_STATE, self._state)
        self._write(_OFFSET, _VERSION)
        return True

    def is_behind(self) -> bool:
        """Returns whether the shim has a thread that has yet to apply the present state."""
        wishes = self.wishes()
        return bool(wishes.has_follower) and wishes.followed != self._state

    def _set_flags(self, flags: int) -> None:
        self._state = self._state & -_SESSION | flags
        self._write(_STATE, self._state)

    def _write(self, offset: int, value: int) -> None:
        system_calls.ring_library.cardprof_fence()
        os.pwrite(self._file, _WORD.pack(value), offset)
        system_calls.ring_library.cardprof_fence()

    def _bytes(self, offset: int, size: int) -> bytes:
        return os.pread(self._file, size, offset).ljust(size, b"\0")
