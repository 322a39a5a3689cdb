"""Follows the side band: which processes exist, what they map, and what code they announce."""

import itertools
import sys
from collections.abc import Iterable

from cardprof.agent.jit import collector, gdb, jitdump, perf_map
from cardprof.agent.jit.stream import IDLE_INTERVAL_S, Context, Stream
from cardprof.agent.launch.injection import Injection
from cardprof.agent.perf.ring import Ring
from cardprof.agent.processes.descendants import Descendants
from cardprof.agent.processes.files import FileKeeper
from cardprof.agent.processes.process import Process
from cardprof.agent.processes.users import User
from cardprof.agent.spool.journal import Journal
from cardprof.agent.tracing.trace_log import TraceLogs
from cardprof.common import sample_clock, side_band
from cardprof.common.perf_records import records_in
from cardprof.common.side_band import Mapped
from cardprof.proto.raw_pb2 import Mapping, Record, Task

# In this order, so that GDB's interface is read only for a process that uses no other.
_SOURCES = (collector.CollectorLog, jitdump.Jitdump, perf_map.PerfMap, gdb.GdbInterface)


class Tracker:
    def __init__(
        self,
        rings: list[Ring],
        journal: Journal,
        files: FileKeeper,
        injection: Injection,
        launched_as: User | None,
        assumed_user: User,
    ) -> None:
        self.complete_ns = 0  # Everything older has been given to the spool.
        self.inherited: set[int] = set()  # While attaching: threads that have their events already.
        self._rings, self._journal, self._files, self._injection = rings, journal, files, injection
        self._assumed_user = assumed_user
        self._context = Context(
            files, launched_as is not None, lambda: injection.mailbox, injection.node_files
        )
        self._traces = TraceLogs(journal)
        self._processes: dict[int, Process] = {}
        self.descendants = Descendants(self._processes)
        self._exiting: set[int] = set()
        self._streams: dict[int, dict[object, Stream]] = {}
        self._stream_numbers = itertools.count()
        self._flushed_ns = self._polled_ns = 0
        self._interval_s = IDLE_INTERVAL_S

    def step(self) -> float:
        now_ns = sample_clock.now_ns()
        self.drain()
        if now_ns - self._polled_ns >= self._interval_s * 0.5e9:
            self._polled_ns = now_ns
            self._poll()
        if now_ns - self._flushed_ns >= IDLE_INTERVAL_S * 0.5e9:
            complete_ns = self._files.complete_ns(now_ns)
            self._journal.flush()
            self._flushed_ns, self.complete_ns = now_ns, complete_ns
            self.inherited.clear()
        return min(self._interval_s, self._traces.poll())

    def drain(self) -> None:
        changes: list[tuple[int, Task | Mapped]] = []
        for ring in self._rings:
            with ring.take() as data:
                for record in records_in(data):
                    time_ns = int.from_bytes(record[-8:], sys.byteorder)
                    if (change := side_band.parse(record, time_ns)) is not None:
                        changes.append((time_ns, change))
        self._apply(change for _, change in sorted(changes, key=lambda pair: pair[0]))

    def adopt(self, pid: int, time_ns: int) -> None:
        """Describes a process that was running before the session."""
        self._apply(self._process(pid).present_state(time_ns))

    def pids(self) -> list[int]:
        """Returns the processes that it follows. Any thread may call this."""
        return list(self._processes)

    def finish(self) -> None:
        self.drain()
        self._files.wait()  # GDB's interface can be found only in files that are identified.
        has_survivors = any(process.alive() for process in self._processes.values())
        self._injection.opencl_shim.close(has_survivors)
        for pid in list(self._processes):
            self._retire(pid)
        if self._injection.mailbox:
            self._injection.mailbox.close()
        self._files.finish()

    def _apply(self, changes: Iterable[Task | Mapped]) -> None:
        for change in changes:
            self.descendants.add(change)
            if isinstance(change, Task):
                self._task(change)
                self._journal.add(Record(task=change))
            else:
                self._mapped(change)

    def _process(self, pid: int, born_ns: int = 0) -> Process:
        if pid not in self._processes:
            self._processes[pid] = Process(pid, self._assumed_user, born_ns)
        return self._processes[pid]

    def _task(self, task: Task) -> None:
        if task.kind == Task.FORK:
            self.inherited.add(task.tid)
            if task.pid != task.parent_pid:
                self._forked(task)
            elif process := self._processes.get(task.pid):
                self._traces.introduce(process, [task.tid])
                self._injection.node_files.thread_started(process)
        elif task.kind == Task.EXEC:
            process = self._process(task.pid, task.time_ns)
            self._close_streams(process, only_of_image=True)
            self._injection.ended(process)
            process.executed()
        elif task.kind == Task.EXIT and task.pid == task.tid:
            self._exiting.add(task.pid)

    def _forked(self, task: Task) -> None:
        if task.pid in self._processes:
            self._retire(task.pid)
        child = self._process(task.pid, task.time_ns)
        if parent := self._processes.get(task.parent_pid):
            child.code_files = list(parent.code_files)
            for key, stream in self._streams.get(parent.pid, {}).items():
                if stream.follows_fork:
                    self._add_stream(child, key, type(stream)(child, None, self._context))

    def _mapped(self, mapped: Mapped) -> None:
        mapping = mapped.mapping
        process = self._process(mapping.pid)
        self._files.record(process, mapped)
        if mapping.kind == Mapping.FILE:
            process.code_files.append(mapping)
            self._injection.loaded(process, mapping.path)
        elif mapping.kind == Mapping.MEMORY:
            if self._injection.mailbox:
                self._traces.mapped(process, mapped, self._injection.mailbox)
            for source in _SOURCES:
                key = (source, None if source.follows_fork else mapped.inode)
                if source.wants(mapping) and key not in self._streams.get(process.pid, ()):
                    self._add_stream(process, key, source(process, mapped, self._context))

    def _add_stream(self, process: Process, key: object, stream: Stream) -> None:
        stream.number = next(self._stream_numbers)
        self._streams.setdefault(process.pid, {})[key] = stream
        self._interval_s = min(self._interval_s, stream.interval_s)

    def _poll(self) -> None:
        for pid in [pid for pid in self._exiting if not self._process(pid).alive()]:
            self._retire(pid)
        self._injection.node_files.poll()
        self._interval_s = IDLE_INTERVAL_S
        for streams in self._streams.values():
            for stream in streams.values():
                self._read(stream)
                self._interval_s = min(self._interval_s, stream.interval_s)

    def _read(self, stream: Stream) -> None:
        for announcement in stream.poll():
            self._journal.add(Record(announcement=announcement))

    def _close_streams(self, process: Process, only_of_image: bool = False) -> None:
        self._traces.retire(process.pid)
        streams = self._streams.get(process.pid, {})
        for key, stream in list(streams.items()):
            self._read(stream)
            if not (only_of_image and stream.outlives_exec()):
                streams.pop(key).close()

    def _retire(self, pid: int) -> None:
        process = self._processes.pop(pid)
        self._close_streams(process)
        self._streams.pop(pid, None)
        self._exiting.discard(pid)
        self._injection.ended(process)
        process.close()
