"""Reads a jitdump, jit-PID.dump. A runtime maps it as code, so that profilers learn its path."""

import os
from collections.abc import Iterator
from contextlib import suppress

from cardprof.agent import system_calls
from cardprof.agent.jit.outlet import Outlet
from cardprof.agent.jit.stream import Stream
from cardprof.common import sample_clock
from cardprof.common.side_band import JITDUMP_PATH, Mapped
from cardprof.proto.raw_pb2 import Announcement, Mapping

_FREED_BLOCK_BYTES = 65536


class Jitdump(Stream):
    way = Announcement.JITDUMP

    @staticmethod
    def wants(mapping: Mapping) -> bool:
        return bool(JITDUMP_PATH.search(mapping.path))

    def _open(self, mapped: Mapped | None) -> None:
        assert mapped
        self._to_free = -1  # The dump, open for writing, if cardprof's option caused it.
        self._freed_bytes = 0
        self._outlet: Outlet | None = None
        shift_ns = sample_clock.shift_ns(self._process.pid)
        self._clock_shift_ns = sample_clock.OWN_SHIFT_NS if shift_ns is None else shift_ns
        try:
            self._take(self._process.open(mapped.mapping.path))
        except FileNotFoundError:
            self._take(self._process.open_mapped(mapped))
        finally:
            is_ours = self._context.node_files.take_dump(self._process, mapped.mapping.path)
        if is_ours:
            with suppress(OSError):
                self._to_free = self._process.reopen_unlinked(f"/proc/self/fd/{self._file}")
            # Not at the end: Yama allows it only while the process is still the agent's descendant.
            for link, _ in self._process.open_files():
                with suppress(OSError):
                    if os.path.samestat(os.stat(link), os.fstat(self._file)):
                        self._outlet = Outlet(self._process, link)
                        break

    def poll(self) -> Iterator[Announcement]:
        yield from super().poll()
        if self._to_free >= 0:
            with suppress(OSError):  # Some file systems have no holes.
                self._free_consumed_bytes()

    def _free_consumed_bytes(self) -> None:
        # After a failure, nothing will read the rest.
        consumed = os.fstat(self._to_free).st_size if self._failed else self._offset
        end = consumed - consumed % _FREED_BLOCK_BYTES
        if end > self._freed_bytes:
            system_calls.punch_hole(self._to_free, self._freed_bytes, end - self._freed_bytes)
            self._freed_bytes = end

    def close(self) -> None:
        super().close()
        if self._outlet:
            self._outlet.shut()
            self._outlet = None
        if self._to_free >= 0:
            os.close(self._to_free)
            self._to_free = -1
