"""Copies what processes announce about the code that they compile. `jit/` has the formats."""

import itertools

from cardprof.agent.jit import collector, gdb, jitdump, perf_map
from cardprof.agent.jit.stream import IDLE_INTERVAL_S, Stream, StreamContext
from cardprof.agent.processes.process import Process
from cardprof.agent.processes.tracker import ProcessListener
from cardprof.agent.sources.source import SessionContext, Source
from cardprof.common.side_band import Mapped
from cardprof.proto.raw_pb2 import Header, Mapping, Record

# In this order, so that GDB's interface is read only for a process that uses no other.
_STREAM_TYPES = (collector.CollectorLog, jitdump.Jitdump, perf_map.PerfMap, gdb.GdbInterface)

# A stream's type, and the inode of its file if a process can have several of that type.
_Key = tuple[type[Stream], int | None]


class Announcements(Source, ProcessListener):
    interval_s: float = IDLE_INTERVAL_S

    def __init__(self, context: SessionContext) -> None:
        super().__init__(context)
        injection = context.injection
        self._node_files = injection.node_files
        self._stream_context = StreamContext(
            context.files,
            context.plan.HasField("launch"),
            lambda: injection.mailbox,
            injection.node_files,
        )
        self._streams: dict[int, dict[_Key, Stream]] = {}  # By pid.
        self._stream_numbers = itertools.count()

    def describe(self, header: Header) -> None:
        header.jit_lines = self.context.plan.jit_lines

    def drain(self) -> None:
        self._node_files.poll()
        self.interval_s = self.context.idle_interval_s(IDLE_INTERVAL_S)
        for streams in self._streams.values():
            for stream in streams.values():
                self._read(stream)
                self.interval_s = min(self.interval_s, stream.interval_s)

    def on_thread(self, process: Process, tid: int) -> None:
        self._node_files.thread_started(process)

    def on_fork(self, parent: Process, child: Process) -> None:
        for key, stream in self._streams.get(parent.pid, {}).items():
            if stream.follows_fork:
                self._add(child, key, type(stream)(child, None, self._stream_context))

    def on_mapping(self, process: Process, mapped: Mapped) -> None:
        if mapped.mapping.kind != Mapping.MEMORY:
            return
        for kind in _STREAM_TYPES:
            key = (kind, None if kind.follows_fork else mapped.inode)
            if kind.wants(mapped.mapping) and key not in self._streams.get(process.pid, ()):
                self._add(process, key, kind(process, mapped, self._stream_context))

    def on_exec(self, process: Process) -> None:
        streams = self._streams.get(process.pid, {})
        for key, stream in list(streams.items()):
            self._read(stream)
            if not stream.outlives_exec():
                streams.pop(key).close()

    def on_exit(self, process: Process) -> None:
        for stream in self._streams.pop(process.pid, {}).values():
            self._read(stream)
            stream.close()

    def _add(self, process: Process, key: _Key, stream: Stream) -> None:
        stream.number = next(self._stream_numbers)
        self._streams.setdefault(process.pid, {})[key] = stream
        self.interval_s = min(self.interval_s, stream.interval_s)

    def _read(self, stream: Stream) -> None:
        for announcement in stream.poll():
            self.context.journal.add(Record(announcement=announcement))
