"""Reads the stacks of waiting threads: with --waits, or once a thread has called a device's API.

All threads are read then, because the one that launches may be waiting for any of the others.
"""

import threading
from contextlib import ExitStack, closing

from cardprof.agent.perf.filter import Filter
from cardprof.agent.processes.process import Process
from cardprof.agent.processes.tracker import ProcessListener
from cardprof.agent.python import interpreter
from cardprof.agent.sources.source import SessionContext, Source
from cardprof.agent.waits.reader import Reader
from cardprof.common import chunks, sample_clock
from cardprof.common.errors import CardprofError
from cardprof.common.side_band import Mapped
from cardprof.proto.agent_pb2 import Plan
from cardprof.proto.raw_pb2 import Chunk, Record, WaitReading


class Waits(Source, ProcessListener):
    @classmethod
    def is_wanted(cls, context: SessionContext) -> bool:
        plan = context.plan
        has_stacks = plan.call_graph != Plan.NONE and not plan.no_switches
        return has_stacks and (plan.waits or not plan.no_inject)

    def __init__(self, context: SessionContext) -> None:
        super().__init__(context)
        self._processes: dict[int, Process] = {}
        self._interpreters: dict[int, interpreter.Interpreter] = {}
        self._unsearched: set[int] = set()  # Processes that may have a new interpreter.
        self._reading = WaitReading()
        self._reader: Reader | None = None
        self._lock = threading.Lock()  # The samples' thread takes the reads.
        self._resources = ExitStack()
        self._favoured_count = 0
        self._has_missed = False
        context.events.before_watermark.append(self._flush)
        context.switch.listeners.append(self._on_switch)

    def _on_switch(self, is_on: bool) -> None:
        if is_on and self._reader:  # The waits that began meanwhile have left no record.
            self._has_missed, self.interval_s = True, 0

    def on_mapping(self, process: Process, mapped: Mapped) -> None:
        self._processes[process.pid] = process
        if self._reader and interpreter.file_name(mapped.mapping):
            self._unsearched.add(process.pid)
            self.interval_s = 0

    def on_fork(self, parent: Process, child: Process) -> None:
        self._processes[child.pid] = child
        if found := self._interpreters.get(parent.pid):
            self._set_interpreter(child, found)
        elif parent.pid in self._unsearched:
            self._unsearched.add(child.pid)

    def on_exec(self, process: Process) -> None:
        self._unsearched.discard(process.pid)
        if self._interpreters.pop(process.pid, None) and self._reader:
            self._reader.set_interpreter(process.pid, None)

    def on_exit(self, process: Process) -> None:
        self.on_exec(process)
        self._processes.pop(process.pid, None)

    def start(self, pid: int | None) -> None:
        if self.context.plan.waits:
            self._begin()
            self.drain()

    def drain(self) -> None:
        launching = self.context.device_threads
        if launching and not self._reading.since_ns:
            self._begin()
        if not (reader := self._reader):
            return
        self.interval_s = None
        while self._unsearched:
            process = self._processes[self._unsearched.pop()]
            if isinstance(found := interpreter.find(process), interpreter.Interpreter):
                self._set_interpreter(process, found)
        if len(launching) != self._favoured_count:
            self._favoured_count = len(launching)
            reader.favour(list(reversed(launching)))
        if self._has_missed and self.context.switch.is_on:
            self._has_missed = False
            for process in self._processes.values():
                reader.read_threads(process.pid, process.threads())

    def _set_interpreter(self, process: Process, found: interpreter.Interpreter) -> None:
        plan = self.context.plan
        self._interpreters[process.pid] = found
        if self._reader:
            is_injected = plan.HasField("launch") and not plan.no_inject
            has_shim = is_injected or process.pid in self.context.python_pids
            has_own_tids = process.namespace_pid != process.pid
            self._reader.set_interpreter(process.pid, found, has_own_tids, not has_shim)

    def _begin(self) -> None:
        events = self.context.events
        self._reading.since_ns = sample_clock.now_ns()
        try:
            stack_filter = next(iter(events.filters), None) or self._resources.enter_context(
                closing(Filter([], events.side_band_rings, 0))
            )
            self._reader = Reader(events.switch_rings, stack_filter)
        except CardprofError as error:  # The rest of the recording is still good.
            self.context.journal.note(f"Waits have no stacks: {error}.")
            return
        self._resources.callback(self._reader.close)
        self._unsearched.update(self._processes)
        self._has_missed = True
        self.context.journal.add(Record(wait_reading=self._reading))

    def _flush(self) -> int:
        """Spools the reads so far, and returns the time before which none is missing."""
        now_ns = sample_clock.now_ns()
        with self._lock:
            if not self._reader:
                return now_ns
            reads = self._reader.take()
            self._has_missed |= reads.has_missed
            if len(reads.refused_pids) > len(self._reading.refused_pids):
                self._reading.refused_pids[:] = reads.refused_pids
                self.context.journal.add(Record(wait_reading=self._reading))
            if reads.descriptions:
                self.context.journal.add(Record(python_codes=reads.descriptions))
            if reads.data:
                chunk = chunks.pack(Chunk.SAMPLES, reads.data)
                chunk.version = chunks.SPARSE_VERSION
                # If it does not fit, the host finds that those waits were not read.
                self.context.journal.add_samples(chunk)
        return now_ns

    def stop(self, end_ns: int) -> None:
        self._flush()
        self.close()

    def close(self) -> None:
        with self._lock:
            self._reader = None
            self._resources.close()
