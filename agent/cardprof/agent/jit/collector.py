"""The log of cardprof's own ITT and iJIT collector. See shims/log/code_log.h."""

import os
import struct
from collections.abc import Iterator
from contextlib import suppress

from cardprof.agent import system_calls
from cardprof.agent.jit.stream import Stream
from cardprof.common.chunks import PART_BYTES
from cardprof.common.errors import DamagedFile
from cardprof.common.runtimes import COLLECTOR_LOG
from cardprof.common.side_band import Mapped
from cardprof.common.text import counted
from cardprof.proto.raw_pb2 import Announcement, Mapping

_HEADER = struct.Struct("6Q")  # version, pid, capacity, written, dropped, consumed
_CONSUMED_OFFSET = 40
_CLOSED = 1 << 63  # As `consumed`, it leaves no room for any record. See shims/log/code_log.h.
_BLOCK = 65536  # The header's size, and the unit in which memory is given back.
_MAX_CAPACITY = 256 << 20


class CollectorLog(Stream):
    """The code log that a shim keeps in one process's memory."""

    way = Announcement.COLLECTOR

    @staticmethod
    def wants(mapping: Mapping) -> bool:
        return mapping.path.startswith(COLLECTOR_LOG)

    def _open(self, mapped: Mapped | None) -> None:
        assert mapped
        self._freed = self._dropped = 0
        if mailbox := self._context.mailbox():
            self._file = mailbox.open(self._process, mapped)
        else:
            # Other sessions may want an attached process's log too, so it is left as it is.
            flags = os.O_RDWR if self._context.launched else os.O_RDONLY
            self._file = self._process.open_mapped(mapped, flags)

    def _read(self) -> Iterator[bytes]:
        header = os.pread(self._file, _HEADER.size, 0).ljust(_HEADER.size, b"\0")
        version, _, capacity, written, dropped, consumed = _HEADER.unpack(header)
        system_calls.ring_library.cardprof_fence()
        if consumed == _CLOSED or consumed > self._offset == 0:
            raise DamagedFile("the session that launched the process has taken its announcements")
        sound = version == 1 and 0 < capacity <= _MAX_CAPACITY and not capacity % _BLOCK
        if not sound or not 0 <= written - self._offset <= capacity:
            raise DamagedFile("the program has overwritten it")
        if dropped > self._dropped:
            self._dropped = dropped
            self._problem = f"it was full, and dropped {counted(dropped, 'announcement')}"
        while self._offset < written:
            at = self._offset % capacity
            size = min(written - self._offset, capacity - at, PART_BYTES)
            self._offset += size
            yield os.pread(self._file, size, _BLOCK + at)
        if self._context.launched and self._offset - self._freed >= _BLOCK:
            while self._offset - self._freed >= _BLOCK:
                system_calls.punch_hole(self._file, _BLOCK + self._freed % capacity, _BLOCK)
                self._freed += _BLOCK
            os.pwrite(self._file, struct.pack("Q", self._freed), _CONSUMED_OFFSET)

    def close(self) -> None:
        """Also frees the log of a launched process that lives on, and closes it to writers."""
        if self._context.launched and self._file >= 0 and self._process.alive():
            with suppress(OSError):
                os.pwrite(self._file, struct.pack("Q", _CLOSED), _CONSUMED_OFFSET)
                system_calls.punch_hole(self._file, _BLOCK, _MAX_CAPACITY)
        super().close()
