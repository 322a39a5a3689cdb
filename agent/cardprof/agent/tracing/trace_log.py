"""Empties the shims' trace logs, in bulk and unread. See shims/log/trace_log.h."""

import itertools
import os
import re
import struct
import time
from collections.abc import Iterator
from contextlib import suppress

from cardprof.agent import system_calls
from cardprof.agent.jit.stream import IDLE_INTERVAL_S
from cardprof.agent.processes.process import Process
from cardprof.agent.spool.journal import Journal
from cardprof.agent.tracing.mailbox import Mailbox
from cardprof.common import sample_clock
from cardprof.common.runtimes import TRACE_LOG
from cardprof.common.side_band import Mapped
from cardprof.proto.raw_pb2 import Record, Trace

_MAGIC = 0x3165636172747063
_HEADER = struct.Struct("4Q32x")  # magic, blocks used, dropped, misused
_CLOSED_OFFSET, _API_OFFSET, _API_BYTES = 32, 33, 16
_API = re.compile(rb"[a-z0-9_]*")
_LABEL = struct.Struct("BB2xII4xQ40x")  # state, lane, used, tid, sequence
_FREE, _CLAIMED, _OPEN, _SEALED = range(4)
_BLOCK_BYTES, _BLOCKS = 65536, 2048
_FIRST_BLOCK = 3 * _BLOCK_BYTES
_TID_IN_NAMESPACE = re.compile(rb"^NSpid:.*\t(\d+)$", re.M)
_QUIET_INTERVAL_S, _BUSY_INTERVAL_S = 0.1, 0.01


class TraceLog:
    """The log of one shim in one process.

    It is read with system calls, so that nothing the program does to it can raise a signal.
    """

    def __init__(self, file: int) -> None:
        self.is_busy = False
        self.dropped = self.misused = self.damaged = 0
        self._file = file
        self._block_count = 0
        self._is_header_sound = True
        self._progress: dict[int, tuple[int, int]] = {}  # By block: its sequence, and bytes read.

    def api(self) -> str:
        """Returns the name of the API whose shim writes the log, such as "opencl"."""
        name = self._bytes(_API_OFFSET, _API_BYTES).rstrip(b"\0")
        return name.decode() if _API.fullmatch(name) else ""

    def read(self) -> Iterator[tuple[int, int, bytes]]:
        """Yields the lane, thread and bytes of what is new, in each thread's order."""
        self._read_header()
        size = self._block_count * _LABEL.size
        # A block's length is final only if it is read after the state that says so.
        states = self._bytes(_HEADER.size, size)[:: _LABEL.size]
        system_calls.ordered.cardprof_fence()
        labels = list(_LABEL.iter_unpack(self._bytes(_HEADER.size, size)))
        system_calls.ordered.cardprof_fence()
        self.is_busy = _SEALED in states
        for block in [block for block in self._progress if states[block] < _OPEN]:
            del self._progress[block]
            self.damaged += 1
        held = [block for block, state in enumerate(states) if state >= _OPEN]
        for block in sorted(held, key=lambda block: labels[block][4]):
            _, lane, used, tid, sequence = labels[block]
            known, done = self._progress.pop(block, (sequence, 0))
            is_sound = states[block] <= _SEALED and lane in Trace.Lane.values()
            if not (is_sound and known == sequence and done <= used <= _BLOCK_BYTES):
                self.damaged += 1
                self._free(block)
                continue
            start = _FIRST_BLOCK + block * _BLOCK_BYTES + done
            data = self._bytes(start, used - done) if used > done else b""
            if states[block] == _SEALED:
                self._free(block)
            else:
                self._progress[block] = (sequence, used)
            if data:
                yield lane, tid, data

    def _read_header(self) -> None:
        magic, block_count, dropped, misused = _HEADER.unpack(self._bytes(0, _HEADER.size))
        if magic == _MAGIC and self._block_count <= block_count <= _BLOCKS:
            self._block_count, self.dropped, self.misused = block_count, dropped, misused
        elif self._is_header_sound:
            self._block_count, self._is_header_sound = _BLOCKS, False
            self.damaged += 1

    def _bytes(self, offset: int, size: int) -> bytes:
        return os.pread(self._file, size, offset).ljust(size, b"\0")

    def _free(self, block: int) -> None:
        system_calls.ordered.cardprof_fence()
        os.pwrite(self._file, bytes([_FREE]), _HEADER.size + block * _LABEL.size)

    def close(self) -> None:
        with suppress(OSError):
            os.pwrite(self._file, b"\1", _CLOSED_OFFSET)
        os.close(self._file)


class TraceLogs:
    """Copies all the trace logs of one session into its journal."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._logs: dict[int, list[tuple[TraceLog, Trace]]] = {}  # By pid, with the totals sent.
        self._numbers = itertools.count()
        self._due_s = 0.0

    def mapped(self, process: Process, mapped: Mapped, mailbox: Mailbox) -> None:
        if not mapped.mapping.path.startswith(TRACE_LOG + mailbox.name.encode()):
            return
        totals = Trace(stream=next(self._numbers), pid=process.pid, seen_ns=sample_clock.now_ns())
        totals.opened_ns = mapped.mapping.time_ns
        try:
            log = TraceLog(mailbox.open(process, mapped))
            self._logs.setdefault(process.pid, []).append((log, totals))
            self._due_s = 0
            totals.api = log.api()
        except OSError as error:
            totals.problem = error.strerror or str(error)
        self._journal.add(Record(trace=totals))
        self.introduce(process, process.threads())

    def introduce(self, process: Process, tids: list[int]) -> None:
        """Records these threads' numbers in their pid namespace, which are what a shim writes."""
        if process.pid not in self._logs or process.own_pid == process.pid:
            return
        found = {tid: _TID_IN_NAMESPACE.search(process.read(f"task/{tid}/status")) for tid in tids}
        card_tids = {int(match[1]): tid for tid, match in found.items() if match}
        for _, totals in self._logs[process.pid]:
            record = Record(trace=totals)
            record.trace.tids.update(card_tids)
            self._journal.add(record)

    def poll(self) -> float:
        """Reads the logs if that is due, and returns the seconds until the next call."""
        if not self._logs:
            return IDLE_INTERVAL_S
        if (now_s := time.monotonic()) >= self._due_s:
            logs = [pair for pairs in self._logs.values() for pair in pairs]
            for log, totals in logs:
                self._read(log, totals)
            is_busy = any(log.is_busy for log, _ in logs)
            self._due_s = now_s + (_BUSY_INTERVAL_S if is_busy else _QUIET_INTERVAL_S)
        return max(self._due_s - time.monotonic(), 0.001)

    def retire(self, pid: int) -> None:
        """Reads and closes the logs of a process that has ended, or has called exec."""
        for log, totals in self._logs.pop(pid, ()):
            self._read(log, totals)
            log.close()

    def _read(self, log: TraceLog, totals: Trace) -> None:
        before = (totals.dropped, totals.misused, totals.damaged, totals.problem)
        try:
            for lane, tid, data in log.read():
                record = Record()
                part = record.trace
                part.stream, part.lane, part.tid = totals.stream, Trace.Lane.ValueType(lane), tid
                part.data, part.seen_ns = data, sample_clock.now_ns()
                self._journal.add(record)
        except OSError as error:
            totals.problem = error.strerror or str(error)
        totals.dropped, totals.misused, totals.damaged = log.dropped, log.misused, log.damaged
        if (totals.dropped, totals.misused, totals.damaged, totals.problem) != before:
            self._journal.add(Record(trace=totals))
