"""Decides when the session records: after --delay, within capture ranges, and outside ITT's pauses.

The program states its wishes in the control blocks of its logs. A thread that wants the recording
on wakes the agent, and waits for its answer. Switching off waits a moment instead, so that ranges
that follow each other closely cost nothing. The host cuts the data to the exact times.
"""

from collections.abc import Mapping as Variables
from contextlib import suppress

from cardprof.agent.processes.process import Process
from cardprof.agent.processes.tracker import ProcessListener
from cardprof.agent.sources.source import SessionContext, Source
from cardprof.agent.switch import starts_off
from cardprof.agent.tracing.control import Control, Gate, Wishes
from cardprof.common import sample_clock
from cardprof.common.runtimes import TRACE_LOG
from cardprof.common.side_band import Mapped
from cardprof.proto.raw_pb2 import Header

_RANGE_VARIABLE = b"CARDPROF_CAPTURE_RANGE"
_LINGER_NS = 50_000_000
_FOLLOWING_INTERVAL_S = 0.002
_LONGEST_FOLLOWING_NS = 20_000_000_000


class Capture(Source, ProcessListener):
    def __init__(self, context: SessionContext) -> None:
        super().__init__(context)
        self._switch, self._plan = context.switch, context.plan
        self._following_since_ns = 0
        self._given_up: set[Control] = set()
        # The latest of each time that any process has stated. A pause outlasts its process.
        self._latest = Wishes(*[0] * len(Wishes._fields))
        if self._plan.starts_paused:
            self._latest = self._latest._replace(host_paused_ns=1, devices_paused_ns=1)
        self._open_ranges, self._is_delayed = 0, False

    def variables(self) -> Variables[bytes, bytes]:
        return {_RANGE_VARIABLE: self._plan.capture_range} if self._plan.capture_range else {}

    def describe(self, header: Header) -> None:
        header.starts_off, header.delay_s = starts_off(self._plan), self._plan.delay_s
        header.capture_range = self._plan.capture_range

    def start(self, pid: int | None) -> None:
        self.interval_s = 0

    def on_mapping(self, process: Process, mapped: Mapped) -> None:
        if mapped.mapping.path.startswith(TRACE_LOG):  # A new log, or a thread that has a question.
            self.interval_s = 0

    def on_exec(self, process: Process) -> None:
        self._read()

    def on_exit(self, process: Process) -> None:
        self._read()

    def drain(self) -> None:
        switch, questions = self._switch, self._read()
        self._is_delayed = self._delay_left_s() > 0
        is_wanted = self._is_wanted()
        if switch.is_on and not is_wanted:
            # A thread that saw the gate open has stated its wish before, so this read finds it.
            switch.set_gate(Gate.ASK)
            questions = self._read()
            if not (is_wanted := self._is_wanted()):
                switch.turn(False)
        if is_wanted != switch.are_shims_on:
            switch.set_shims(is_wanted)
        switch.was_ever_off |= not is_wanted
        if (is_wanted or not switch.is_ready.is_set()) and not switch.is_on and self._must_wait():
            self.interval_s = _FOLLOWING_INTERVAL_S
            return
        if is_wanted and not switch.is_on:
            switch.turn(True)
        is_shut = not is_wanted and (self._is_delayed or self._latest.detached_ns)
        switch.set_gate(Gate.OPEN if is_wanted else Gate.SHUT if is_shut else Gate.ASK)
        for control, question in questions.items():
            with suppress(OSError):
                control.answer(question)
        switch.is_ready.set()
        self.interval_s = max(self._delay_left_s(), 0) if self._is_delayed else None

    def _delay_left_s(self) -> float:
        if not self._switch.started_ns:
            return self._plan.delay_s
        return self._plan.delay_s - (sample_clock.now_ns() - self._switch.started_ns) / 1e9

    def _read(self) -> dict[Control, int]:
        """Takes in all wishes, and returns the number of each log's last question."""
        questions, self._open_ranges = {}, 0
        for control in self._switch.controls:
            with suppress(OSError):
                wishes = control.wishes()
                self._latest = Wishes(*map(max, self._latest, wishes))
                self._open_ranges += wishes.open_ranges
                if wishes.asked:
                    questions[control] = wishes.asked
        return questions

    def _is_wanted(self) -> bool:
        now_ns, latest = sample_clock.now_ns(), self._latest
        if self._is_delayed or latest.detached_ns:
            return False
        recent_ns = now_ns - _LINGER_NS if self._switch.is_on else now_ns + 1
        has_range = self._open_ranges or latest.range_ended_ns > recent_ns
        scopes = (
            (latest.host_paused_ns, latest.host_resumed_ns),
            (latest.devices_paused_ns, latest.devices_resumed_ns),
        )
        is_paused = all(resumed_ns < paused_ns < recent_ns for paused_ns, resumed_ns in scopes)
        return bool(has_range or not self._plan.capture_range) and not is_paused

    def _must_wait(self) -> bool:
        """Returns whether a shim has yet to apply its state, and still has time for that."""
        behind, now_ns = [], sample_clock.now_ns()
        for control in set(self._switch.controls) - self._given_up:
            with suppress(OSError):
                if control.is_behind():
                    behind.append(control)
        self._following_since_ns = self._following_since_ns or now_ns
        if behind and now_ns - self._following_since_ns < _LONGEST_FOLLOWING_NS:
            return True
        for control in behind:
            self._given_up.add(control)
            self.context.journal.note(
                f"Process {control.pid} did not begin to trace its GPU within "
                f"{_LONGEST_FOLLOWING_NS // 10**9} s, so its first commands may be missing."
            )
        self._following_since_ns = 0
        return False
