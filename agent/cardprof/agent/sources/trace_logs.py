"""Copies the shims' trace logs into the journal. `tracing/` has their format."""

import itertools
import re

from cardprof.agent.processes.process import Process
from cardprof.agent.processes.tracker import ProcessListener
from cardprof.agent.sources.source import SessionContext, Source
from cardprof.agent.tracing.trace_log import TraceLog
from cardprof.common import sample_clock
from cardprof.common.runtimes import TRACE_LOG
from cardprof.common.side_band import Mapped
from cardprof.proto.raw_pb2 import Mapping, Record, Trace

_TID_IN_NAMESPACE = re.compile(rb"^NSpid:.*\t(\d+)$", re.M)
_ANNOTATIONS_API = "itt"  # Every other API that has a log is that of a device.
_QUIET_INTERVAL_S, _BUSY_INTERVAL_S = 0.1, 0.01


class TraceLogs(Source, ProcessListener):
    def __init__(self, context: SessionContext) -> None:
        super().__init__(context)
        self._journal = context.journal
        self._logs: dict[int, list[tuple[TraceLog, Trace]]] = {}  # By pid, with the totals sent.
        self._numbers = itertools.count()
        self._card_tids: dict[int, dict[int, int]] = {}  # For each process in a pid namespace.

    def drain(self) -> None:
        logs = [pair for pairs in self._logs.values() for pair in pairs]
        for log, totals in logs:
            self._read(log, totals)
        if any(log.is_busy for log, _ in logs):
            self.interval_s = _BUSY_INTERVAL_S
        else:
            self.interval_s = _QUIET_INTERVAL_S if logs else None

    def on_thread(self, process: Process, tid: int) -> None:
        self._record_namespace_tids(process, [tid])

    def on_mapping(self, process: Process, mapped: Mapped) -> None:
        mapping, mailbox = mapped.mapping, self.context.injection.mailbox
        if not mailbox or mapping.kind != Mapping.MEMORY:
            return
        if not mapping.path.startswith(TRACE_LOG + mailbox.name.encode()):
            return
        totals = Trace(stream=next(self._numbers), pid=process.pid, seen_ns=sample_clock.now_ns())
        totals.opened_ns = mapping.time_ns
        try:
            log = TraceLog(mailbox.open(process, mapped))
            self._logs.setdefault(process.pid, []).append((log, totals))
            self.interval_s = _BUSY_INTERVAL_S
            totals.api = log.api()
        except OSError as error:
            totals.problem = error.strerror or str(error)
        self._journal.add(Record(trace=totals))
        self._record_namespace_tids(process, process.threads())

    def on_exec(self, process: Process) -> None:
        self.on_exit(process)

    def on_exit(self, process: Process) -> None:
        for log, totals in self._logs.pop(process.pid, ()):
            self._read(log, totals)
            log.close()
        self._card_tids.pop(process.pid, None)

    def _record_namespace_tids(self, process: Process, tids: list[int]) -> None:
        """Records these threads' numbers in their pid namespace, which are what a shim writes."""
        if process.pid not in self._logs or process.namespace_pid == process.pid:
            return
        found = {tid: _TID_IN_NAMESPACE.search(process.read(f"task/{tid}/status")) for tid in tids}
        card_tids = {int(match[1]): tid for tid, match in found.items() if match}
        self._card_tids.setdefault(process.pid, {}).update(card_tids)
        for _, totals in self._logs[process.pid]:
            record = Record(trace=totals)
            record.trace.tids.update(card_tids)
            self._journal.add(record)

    def _read(self, log: TraceLog, totals: Trace) -> None:
        before = (totals.dropped, totals.misused, totals.damaged, totals.problem)
        try:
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
