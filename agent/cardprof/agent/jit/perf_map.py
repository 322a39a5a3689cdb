"""Reads a perf map, /tmp/perf-PID.map. It has no times, and may appear as late as the exit."""

import os
import time
from collections.abc import Iterator

from cardprof.agent.jit.stream import FAST_INTERVAL_S, Stream
from cardprof.common import sample_clock
from cardprof.common.runtimes import SHIM_LOGS
from cardprof.common.side_band import Mapped
from cardprof.proto.raw_pb2 import Announcement, Mapping

_FILE_TIME_SLACK_NS = 50_000_000  # File times come from a coarse clock.


class PerfMap(Stream):
    way = Announcement.PERF_MAP
    follows_fork = True

    @staticmethod
    def wants(mapping: Mapping) -> bool:
        return not mapping.path.startswith((b"[v", b"[uprobes", *SHIM_LOGS))

    def _open(self, mapped: Mapped | None) -> None:
        self._name = b"perf-%d.map" % self._process.namespace_pid
        self._folder = self._process.folder(b"/tmp")
        self._ends_with_line = True
        if self._context.launched:
            self.interval_s = FAST_INTERVAL_S

    def _read(self) -> Iterator[bytes]:
        if self._file < 0:
            try:
                found = os.stat(self._name, dir_fd=self._folder, follow_symlinks=False)
            except FileNotFoundError:
                return
            if found.st_mtime_ns + _FILE_TIME_SLACK_NS < self._born_realtime_ns():
                return  # An earlier process had this pid.
            self._take(self._process.open(self._name, self._folder))
            self.interval_s = FAST_INTERVAL_S
        if os.fstat(self._file).st_size < self._offset:  # It is being written anew.
            self._offset = 0
            yield b"\n"
        for data in super()._read():
            self._ends_with_line = data.endswith(b"\n")
            yield data

    def _born_realtime_ns(self) -> int:
        """Returns when the process started, on the clock that files' times use."""
        if self._process.born_ns:
            return time.time_ns() - (sample_clock.now_ns() - self._process.born_ns)
        fields = self._process.read("stat").rpartition(b")")[2].split()
        since_boot_ns = int(fields[19]) * 10**9 // os.sysconf("SC_CLK_TCK") if fields else 0
        return time.time_ns() - (time.clock_gettime_ns(time.CLOCK_BOOTTIME) - since_boot_ns)

    def _is_current(self) -> bool:
        # Half a line means that the writer buffers, so its next lines may be older than they look.
        return self._failed or self._ends_with_line

    def outlives_exec(self) -> bool:
        """Keeps an open map, so that the old program's lines are not read again as the new's."""
        return self._file >= 0
