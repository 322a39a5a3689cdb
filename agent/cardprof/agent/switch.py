"""Switches all of a session's sampling and tracing on and off. sources/capture.py decides when."""

import threading
from collections.abc import Callable
from contextlib import suppress

from cardprof.agent.spool.journal import Journal
from cardprof.agent.tracing.control import Control, Gate
from cardprof.common import sample_clock
from cardprof.proto import raw_pb2
from cardprof.proto.agent_pb2 import Plan


def starts_off(plan: Plan) -> bool:
    """Returns whether the session records nothing until the switch is turned on.

    Running processes count too: their shims may need a moment, and the session waits for them.
    """
    is_partial = bool(plan.delay_s or plan.capture_range or plan.starts_paused)
    return is_partial or not plan.HasField("launch")


class Switch:
    """Whether the session records now. Only the tracker's thread may change it."""

    def __init__(self, plan: Plan, journal: Journal) -> None:
        self.is_on = self.has_begun = self.are_shims_on = not starts_off(plan)
        self.was_ever_off = False  # Apart from the wait for a running process's shims.
        self.started_ns = 0  # When the program was let run. The delay counts from here.
        self.is_ready = threading.Event()  # Set once the shims have applied their first state.
        self.listeners: list[Callable[[bool], None]] = []  # Each is called with `is_on`.
        self.controls: list[Control] = []
        self._journal, self._gate = journal, Gate.OPEN if self.is_on else Gate.ASK

    def add(self, control: Control) -> None:
        """Puts a new log into the present state."""
        control.set_gate(self._gate)
        control.set_tracing(self.are_shims_on)
        self.controls.append(control)

    def set_shims(self, is_on: bool) -> None:
        self.are_shims_on = is_on
        for control in self.controls:
            with suppress(OSError):
                control.set_tracing(is_on)

    def set_gate(self, gate: Gate) -> None:
        if gate != self._gate:
            self._gate = gate
            for control in self.controls:
                with suppress(OSError):
                    control.set_gate(gate)

    def turn(self, is_on: bool) -> None:
        """Turns everything but the shims on or off, and records when."""
        record = raw_pb2.Switch(time_ns=sample_clock.now_ns(), is_on=is_on)
        self._journal.add(raw_pb2.Record(switch=record))
        self._journal.flush()  # The host must have it before any sample or context switch.
        self.is_on, self.has_begun = is_on, True
        for listener in self.listeners:
            listener(is_on)
