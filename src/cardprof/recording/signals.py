"""Turns the signals that `record` gets into requests to stop its session."""

import logging
import math
import queue
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from cardprof.common.errors import CardprofError
from cardprof.common.launching.caller import Caller, has_signal

log = logging.getLogger(__name__)

_ECHO_S = 0.1  # A signal that is sent to both a process and its group arrives twice.
_LEAST_PATIENCE_S = 1.0
# A prompt or a debugger takes Ctrl-C as ordinary input, so only a quick series of them kills.
_KILLING_PRESSES, _KILLING_WITHIN_S = 3, 10


class Stop(NamedTuple):
    """As `StopRequest` in agent.proto."""

    signal: int
    cause: str


_UNATTENDED = {
    signal.SIGTERM: Stop(signal.SIGTERM, "SIGTERM"),
    signal.SIGHUP: Stop(0, "a hang-up"),
    signal.SIGINT: Stop(signal.SIGTERM, "SIGINT"),  # Where the program is made to ignore Ctrl-C.
}


class StopSignals:
    """While a program runs, each signal is passed on, and three quick Ctrl-Cs kill it.

    Otherwise the first signal stops the session, and a later one gives up waiting for the result
    by raising KeyboardInterrupt.
    """

    def __init__(self, caller: Caller) -> None:
        self.sigints = 0
        self._recent_presses_s: list[float] = []
        self.first: Stop | None = None
        self._ignored = caller.ignored_signals
        self._stops: queue.SimpleQueue[Stop | None] = queue.SimpleQueue()
        self._arrived_s: dict[int, float] = {}
        self._patient_until_s = math.inf
        self._program_runs = self._has_killed = False

    @property
    def advice(self) -> str:
        """A sentence on how the user can end a program that does not stop."""
        if has_signal(self._ignored, signal.SIGINT) or self._has_killed:
            return ""
        return (
            f"Each Ctrl-C is passed on. {_KILLING_PRESSES} of them within {_KILLING_WITHIN_S} s "
            "kill it, and keep the result."
        )

    def set_program_runs(self, runs: bool) -> None:
        if self._program_runs and not runs and self.first:
            self._be_patient()  # A Ctrl-C that comes now was meant for the program.
        self._program_runs = runs

    @contextmanager
    def handled(self, shares_terminal: bool) -> Iterator[None]:
        """Collects signals until `pass_to` is called. Ctrl-\\ is for a program on our terminal."""
        handlers = {signal.SIGINT: self._handle, signal.SIGTERM: self._handle}
        if not has_signal(self._ignored, signal.SIGHUP):  # As under nohup.
            handlers[signal.SIGHUP] = self._handle
        if shares_terminal:
            handlers[signal.SIGQUIT] = self._pass_over
        before = {number: signal.signal(number, handler) for number, handler in handlers.items()}
        try:
            yield
        finally:
            self._stops.put(None)
            for number, handler in before.items():
                signal.signal(number, handler)

    def pass_to(self, send: Callable[[Stop], None]) -> None:
        """Has another thread call `send` for each stop, in order."""

        def send_all() -> None:
            while stop := self._stops.get():
                log.debug("got %s", stop.cause)
                try:
                    send(stop)
                except CardprofError as error:
                    log.debug("could not pass it on: %s", error)

        threading.Thread(target=send_all, daemon=True).start()

    def stop_unattended(self, cause: str) -> None:
        """Adds a stop that no signal has asked for. Any thread may call it, at any time."""
        self.first = self.first or Stop(0, cause)
        self._stops.put(Stop(0, cause))

    def _pass_over(self, number: int, _: object) -> None:
        pass

    def _handle(self, number: int, _: object) -> None:
        now_s = time.monotonic()
        if now_s - self._arrived_s.get(number, -math.inf) < _ECHO_S:
            return
        self._arrived_s[number] = now_s
        if number == signal.SIGINT:
            self.sigints += 1
        if self.first and (self._has_killed or not self._program_runs):
            if now_s > self._patient_until_s:
                raise KeyboardInterrupt
            return
        stop = _UNATTENDED[signal.Signals(number)]
        if number == signal.SIGINT and not has_signal(self._ignored, number):
            stop = self._ctrl_c(now_s)
        self.first = self.first or stop
        self._has_killed = stop.signal == signal.SIGKILL
        self._be_patient()
        self._stops.put(stop)

    def _ctrl_c(self, now_s: float) -> Stop:
        """Returns the stop for a press. Each has its own cause, as the agent ignores a repeat."""
        recent = [then_s for then_s in self._recent_presses_s if now_s - then_s < _KILLING_WITHIN_S]
        self._recent_presses_s = [*recent, now_s]
        is_killing = len(self._recent_presses_s) >= _KILLING_PRESSES
        cause = "Ctrl-C" if self.sigints == 1 else f"Ctrl-C number {self.sigints}"
        return Stop(signal.SIGKILL if is_killing else signal.SIGINT, cause)

    def _be_patient(self) -> None:
        self._patient_until_s = time.monotonic() + _LEAST_PATIENCE_S
