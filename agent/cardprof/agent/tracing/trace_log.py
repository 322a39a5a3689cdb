"""Empties the shims' trace logs, in bulk and unread. See shims/log/trace_log.h."""

import os
import re
import struct
from collections.abc import Iterator
from contextlib import suppress

from cardprof.agent import system_calls
from cardprof.proto.raw_pb2 import Trace

_MAGIC = 0x3165636172747063
_HEADER = struct.Struct("4Q32x")  # magic, blocks used, dropped, misused
_API_OFFSET, _API_BYTES = 33, 16
_API = re.compile(rb"[a-z0-9_]*")
_LABEL = struct.Struct("BB2xII4xQ40x")  # state, lane, used, tid, sequence
_FREE, _CLAIMED, _OPEN, _SEALED = range(4)
_BLOCK_BYTES, _BLOCKS = 65536, 2048
_FIRST_BLOCK = 3 * _BLOCK_BYTES


class TraceLog:
    """The log of one shim in one process.

    It is read with system calls, so that nothing the program does to it can raise a signal.
    """

    def __init__(self, file: int) -> None:
        self.is_busy = False
        self.dropped = self.misused = self.damaged = 0
        self._file = file
        self._block_count = 0
        self._dropped_before = self._misused_before = 0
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
        system_calls.ring_library.cardprof_fence()
        labels = list(_LABEL.iter_unpack(self._bytes(_HEADER.size, size)))
        system_calls.ring_library.cardprof_fence()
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

    def skip_all(self) -> None:
        """Passes over what earlier sessions have left in a prepared process's log."""
        for _ in self.read():
            pass
        self._dropped_before, self._misused_before = self.dropped, self.misused
        self.dropped = self.misused = self.damaged = 0

    def _read_header(self) -> None:
        magic, block_count, dropped, misused = _HEADER.unpack(self._bytes(0, _HEADER.size))
        if magic == _MAGIC and self._block_count <= block_count <= _BLOCKS:
            self._block_count = block_count
            self.dropped = max(dropped - self._dropped_before, 0)
            self.misused = max(misused - self._misused_before, 0)
        elif self._is_header_sound:
            self._block_count, self._is_header_sound = _BLOCKS, False
            self.damaged += 1

    def _bytes(self, offset: int, size: int) -> bytes:
        return os.pread(self._file, size, offset).ljust(size, b"\0")

    def _free(self, block: int) -> None:
        system_calls.ring_library.cardprof_fence()
        os.pwrite(self._file, bytes([_FREE]), _HEADER.size + block * _LABEL.size)

    def close(self) -> None:
        """Gives the blocks' memory back, which a process that runs on would keep."""
        with suppress(OSError):
            system_calls.punch_hole(self._file, _FIRST_BLOCK, _BLOCKS * _BLOCK_BYTES)
        os.close(self._file)
