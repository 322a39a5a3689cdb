"""Follows the side band: which processes exist, and what they map."""

import sys
from collections.abc import Iterable

from cardprof.agent.perf.ring import Ring
from cardprof.agent.processes import moved_code
from cardprof.agent.processes.descendants import Descendants
from cardprof.agent.processes.files import FileKeeper
from cardprof.agent.processes.process import Process
from cardprof.agent.processes.users import User
from cardprof.agent.spool.journal import Journal
from cardprof.common import side_band
from cardprof.common.perf_records import records_in
from cardprof.common.side_band import Mapped
from cardprof.proto.raw_pb2 import Mapping, Record, Task


class ProcessListener:
    """Is told what the profiled processes do, in order of time. Override what you need.

    No method may block: the tracker is in a race to open files before they are deleted. The process
    may already be gone. Calls never overlap, but they can come before a source's `start` and after
    its `stop`.
    """

    def on_thread(self, process: Process, tid: int) -> None:
        """The process has started a thread."""

    def on_fork(self, parent: Process, child: Process) -> None:
        """The process has started another."""

    def on_mapping(self, process: Process, mapped: Mapped) -> None:
        """The process has mapped a file or memory as code."""

    def on_exec(self, process: Process) -> None:
        """The process has replaced its program. `process` still describes the old one."""

    def on_exit(self, process: Process) -> None:
        """The process has ended, or the session has. This is the last call about it."""


class Tracker:
    """Records the side band in the journal, and tells its listeners.

    `assumed_user` is taken to own a process that is gone before its user can be read.
    """

    def __init__(
        self, rings: list[Ring], journal: Journal, files: FileKeeper, assumed_user: User
    ) -> None:
        self.listeners: list[ProcessListener] = []
        self.complete_ns = 0  # Everything older has been given to the spool.
        self.inherited: set[int] = set()  # While attaching: threads that have their events already.
        self._rings, self._journal, self._files = rings, journal, files
        self._assumed_user = assumed_user
        self._processes: dict[int, Process] = {}
        self.descendants = Descendants(self._processes)
        self._exiting: set[int] = set()

    def drain(self) -> None:
        """Handles the records that are waiting in the rings."""
        changes: list[tuple[int, Task | Mapped]] = []
        for ring in self._rings:
            with ring.take() as data:
                for record in records_in(data):
                    time_ns = int.from_bytes(record[-8:], sys.byteorder)
                    if (change := side_band.parse(record, time_ns)) is not None:
                        changes.append((time_ns, change))
        self._apply(change for _, change in sorted(changes, key=lambda pair: pair[0]))

    def retire_exited(self) -> None:
        """Forgets the processes whose last thread has ended."""
        for pid in [pid for pid in self._exiting if not self._process(pid).alive()]:
            self._retire(pid)

    def flush(self, drained_ns: int) -> None:
        """Flushes the journal and moves `complete_ns` on. `drained_ns` is before the last drain."""
        complete_ns = self._files.complete_ns(drained_ns)
        self._journal.flush()
        self.complete_ns = complete_ns
        self.inherited.clear()

    def adopt(self, pid: int, time_ns: int) -> None:
        """Describes a process that was running before the session."""
        process = self._process(pid)
        self._apply(process.present_state(time_ns))
        for memory, origin in moved_code.beside_files(process, time_ns):
            self._files.record_if_moved(process, memory, origin)

    def follows(self, pid: int) -> bool:
        return pid in self._processes

    def pids(self) -> list[int]:
        """Returns the processes that it follows. Any thread may call this."""
        return list(self._processes)

    def finish(self) -> bool:
        """Retires every process, and returns whether any of them still runs."""
        self.drain()
        self._files.wait()  # A listener can look only into files that are identified.
        has_survivors = any(process.alive() for process in self._processes.values())
        for pid in list(self._processes):
            self._retire(pid)
        self._files.finish()
        return has_survivors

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
                for listener in self.listeners:
                    listener.on_thread(process, task.tid)
        elif task.kind == Task.EXEC:
            process = self._process(task.pid, task.time_ns)
            for listener in self.listeners:
                listener.on_exec(process)
            process.executed()
        elif task.kind == Task.EXIT and task.pid == task.tid:
            self._exiting.add(task.pid)

    def _forked(self, task: Task) -> None:
        if task.pid in self._processes:
            self._retire(task.pid)
        child = self._process(task.pid, task.time_ns)
        if parent := self._processes.get(task.parent_pid):
            child.code_files = list(parent.code_files)
            for listener in self.listeners:
                listener.on_fork(parent, child)

    def _mapped(self, mapped: Mapped) -> None:
        mapping = mapped.mapping
        process = self._process(mapping.pid)
        self._files.record(process, mapped)
        if mapping.kind == Mapping.FILE:
            process.code_files.append(mapping)
        elif mapping.kind == Mapping.MEMORY and (origin := moved_code.origin_of(process, mapping)):
            self._files.record_if_moved(process, mapping, origin)
        for listener in self.listeners:
            listener.on_mapping(process, mapped)

    def _retire(self, pid: int) -> None:
        process = self._processes.pop(pid)
        self._exiting.discard(pid)
        for listener in self.listeners:
            listener.on_exit(process)
        process.close()
