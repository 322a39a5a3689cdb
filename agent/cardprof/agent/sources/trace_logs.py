"""Copies the shims' trace logs into the journal. `tracing/` has their format."""

import itertools
import os
import re
import time
from collections.abc import Mapping as Variables
from contextlib import suppress
from typing import NamedTuple

from cardprof.agent.processes.process import Process
from cardprof.agent.processes.tracker import ProcessListener
from cardprof.agent.sources.source import SessionContext, Source
from cardprof.agent.tracing import prepared
from cardprof.agent.tracing.control import Control
from cardprof.agent.tracing.trace_log import TraceLog
from cardprof.common import sample_clock
from cardprof.common.runtimes import TRACE_LOG
from cardprof.common.side_band import Mapped
from cardprof.proto.raw_pb2 import Mapping, Record, Trace

_TID_IN_NAMESPACE = re.compile(rb"^NSpid:.*\t(\d+)$", re.M)
_ANNOTATIONS_API = "itt"  # Every other API that has a log is that of a device.
_QUIET_INTERVAL_S, _BUSY_INTERVAL_S = 0.1, 0.01
_LONGEST_ENDING_S = 5


class _Open(NamedTuple):
    log: TraceLog
    control: Control
    totals: Trace  # As they were last sent.


class TraceLogs(Source, ProcessListener):
    def __init__(self, context: SessionContext) -> None:
        super().__init__(context)
        self._journal = context.journal
        self._logs: dict[int, list[_Open]] = {}  # By pid.
        self._inodes: dict[int, set[int]] = {}  # By pid: those of the logs that were seen.
        self._numbers = itertools.count()
        self._card_tids: dict[int, dict[int, int]] = {}  # For each process in a pid namespace.

    def variables(self) -> Variables[bytes, bytes]:
        return {b"CARDPROF_LAUNCH_STACKS": b"0"} if self.context.plan.no_launch_stacks else {}

    def drain(self) -> None:
        logs = [each for of_process in self._logs.values() for each in of_process]
        for each in logs:
            self._read(each)
        if any(each.log.is_busy for each in logs):
            self.interval_s = _BUSY_INTERVAL_S
        else:
            self.interval_s = _QUIET_INTERVAL_S if logs else None

    def stop(self, end_ns: int) -> None:
        """Stops the shims of the processes that run on, and waits for their GPUs' last commands."""
        switch = self.context.switch
        for control in switch.controls:
            with suppress(OSError):
                control.end()
        deadline_s = time.monotonic() + _LONGEST_ENDING_S
        for control in switch.controls:
            process = Process(control.pid, self.context.injection.user, 0)
            with suppress(OSError):
                while control.is_behind() and process.alive() and time.monotonic() < deadline_s:
                    self.drain()
                    time.sleep(_BUSY_INTERVAL_S)

    def on_thread(self, process: Process, tid: int) -> None:
        self._record_namespace_tids(process, [tid])

    def on_mapping(self, process: Process, mapped: Mapped) -> None:
        mapping, injection = mapped.mapping, self.context.injection
        if mapping.kind != Mapping.MEMORY or not injection.is_log(TRACE_LOG, mapping.path):
            return
        seen = self._inodes.setdefault(process.pid, set())
        if mapped.inode in seen:  # The program has a question, which sources/capture.py answers.
            return
        seen.add(mapped.inode)
        if self.context.plan.no_inject:
            self._journal.note("A process is prepared, but --no-inject keeps it from being traced.")
            return
        totals = Trace(stream=next(self._numbers), pid=process.pid, seen_ns=sample_clock.now_ns())
        totals.opened_ns, totals.is_prepared = mapping.time_ns, not injection.mailbox
        try:
            self._logs.setdefault(process.pid, []).append(self._open(process, mapped, totals))
            self.interval_s = _BUSY_INTERVAL_S
        except OSError as error:
            totals.problem = error.strerror or str(error)
        self._journal.add(Record(trace=totals))
        self._record_namespace_tids(process, process.threads())

    def _open(self, process: Process, mapped: Mapped, totals: Trace) -> _Open:
        mailbox, settings = self.context.injection.mailbox, self.context.injection.settings
        file = mailbox.open(process, mapped) if mailbox else prepared.take_log(process, mapped)
        try:
            log, control = TraceLog(file), Control(file, process.pid, bool(mailbox))
            totals.api = log.api()
            if not mailbox and control.is_new:
                control.set_settings(settings)
            elif not mailbox:
                control.begin_session(settings)
                log.skip_all()
                if self.context.switch.has_begun:
                    self._journal.note(
                        "The agent reached a process only after its first calls, so some calls "
                        "and commands may be missing."
                    )
            self.context.switch.add(control)
        except OSError:
            os.close(file)
            raise
        return _Open(log, control, totals)

    def on_exec(self, process: Process) -> None:
        self.on_exit(process)

    def on_exit(self, process: Process) -> None:
        for each in self._logs.pop(process.pid, ()):
            self.context.switch.controls.remove(each.control)
            with suppress(OSError):
                each.control.release()
            self._read(each)
            each.log.close()
        self._inodes.pop(process.pid, None)
        self._card_tids.pop(process.pid, None)

    def _record_namespace_tids(self, process: Process, tids: list[int]) -> None:
        """Records these threads' numbers in their pid namespace, which are what a shim writes."""
        if process.pid not in self._logs or process.namespace_pid == process.pid:
            return
        found = {tid: _TID_IN_NAMESPACE.search(process.read(f"task/{tid}/status")) for tid in tids}
        card_tids = {int(match[1]): tid for tid, match in found.items() if match}
        self._card_tids.setdefault(process.pid, {}).update(card_tids)
        for each in self._logs[process.pid]:
            record = Record(trace=each.totals)
            record.trace.tids.update(card_tids)
            self._journal.add(record)

    def _read(self, opened: _Open) -> None:
        log, control, totals = opened
        before = (totals.dropped, totals.misused, totals.damaged, totals.problem)
        try:
            log.damaged += control.mend()  # Its shim may have stopped tracing meanwhile.
            for lane, tid, data in log.read():
                record = Record()
                part = record.trace
                part.stream, part.lane, part.tid = totals.stream, Trace.Lane.ValueType(lane), tid
                part.data, part.seen_ns = data, sample_clock.now_ns()
                self._journal.add(record)
                if lane == Trace.EVENTS and totals.api != _ANNOTATIONS_API:
                    card_tid = self._card_tids.get(totals.pid, {}).get(tid, tid)
                    self.context.device_threads.setdefault(card_tid)
        except OSError as error:
            totals.problem = error.strerror or str(error)
        totals.dropped, totals.misused, totals.damaged = log.dropped, log.misused, log.damaged
        if (totals.dropped, totals.misused, totals.damaged, totals.problem) != before:
            self._journal.add(Record(trace=totals))
