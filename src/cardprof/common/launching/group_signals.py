"""Tells whether a signal has reached a program already, so that it never gets one twice.

A terminal sends Ctrl-C to a whole process group, but `kill PID` reaches cardprof alone. The helper
that launches the program shares its group, and keeps these signals blocked. Whatever is pending in
that helper has therefore reached the program too.
"""

import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager

_STOPPING = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}
_MERGING_S = 1.0  # Two of a kind are pending only once, if the first was not yet asked about.


@contextmanager
def blocked() -> Iterator[None]:
    """Blocks the signals, so that a helper started meanwhile has them blocked from the start."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {*_STOPPING, signal.SIGQUIT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


class GroupSignals:
    """The signals that the group gets from now on."""

    def __init__(self) -> None:
        self._taken_s: dict[int, float] = {}
        while signal.sigtimedwait(_STOPPING, 0):
            pass

    def is_any_pending(self) -> bool:
        return not _STOPPING.isdisjoint(signal.sigpending())

    def take(self, number: int) -> bool:
        """Returns whether the group has got this signal since the last call."""
        if number in _STOPPING and signal.sigtimedwait([number], 0):
            self._taken_s[number] = time.monotonic()
        return number in self._taken_s and time.monotonic() - self._taken_s[number] < _MERGING_S
