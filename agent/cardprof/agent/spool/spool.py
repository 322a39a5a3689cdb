"""A session's chunks on the card's disk, from when they are made until the host has them."""

import math
import os
import shutil
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from cardprof.common import chunks
from cardprof.common.errors import CardprofError, DamagedFile
from cardprof.proto.raw_pb2 import Chunk

_SEGMENT_BYTES = 4 << 20
# This much of the limit is kept for the records that name the samples already spooled.
_RESERVE_BYTES = 8 << 20
_READ_BYTES = 256 << 10  # The agent holds about eight copies of a message while it sends it.
_SYNC_INTERVAL_S = 1.0
_OVERDUE_S = chunks.ACKNOWLEDGE_S + 0.4  # This and two lingers suffice for a healthy host.
# A message costs both ends more than its bytes do, so chunks wait for company. Those of records
# wait less, because the user may be waiting for the program's output.
_LINGER_S, _RECORDS_LINGER_S = 1.2, 0.3


class _Entry(NamedTuple):
    segment: Path
    offset: int
    size: int
    made_s: float = 0
    unwritten: bytes = b""  # A chunk of records for which the disk had no room.


def _frames_of(entries: list[_Entry]) -> Iterator[bytes]:
    """Yields the frames of consecutive entries. Those that share a segment are read at once."""
    for (segment, is_written), group in groupby(entries, lambda e: (e.segment, not e.unwritten)):
        run = list(group)
        if is_written:
            with segment.open("rb", buffering=0) as file:
                yield os.pread(file.fileno(), sum(entry.size for entry in run), run[0].offset)
        else:
            yield from (entry.unwritten for entry in run)


class Spool:
    """A queue of numbered chunks on disk, which any thread may use."""

    def __init__(self, folder: Path, limit_bytes: int) -> None:
        self.folder = folder
        self.full = ""  # Why no more fits. Once set, it stays: a session has at most one gap.
        self.closed = False
        self._limit = limit_bytes
        self._reserve = min(limit_bytes // 8, _RESERVE_BYTES)
        self._changed = threading.Condition()
        self._entries: deque[_Entry] = deque()
        self._first_number = 0
        self.held_bytes = 0
        self._segment, self._segment_size, self._file = folder, 0, -1
        self._synced_s = 0.0
        self._due_s = math.inf  # When the chunks that have not been read must be sent.
        self._unread_bytes = 0
        self._records_linger_s = _RECORDS_LINGER_S

    def send_seldom(self) -> None:
        """Lets records wait as long as samples, in a session whose cost is mostly its messages."""
        self._records_linger_s = _LINGER_S

    @classmethod
    def recover(cls, folder: Path) -> "Spool":
        """Opens, for reading only, the whole chunks that an earlier agent left."""
        spool = cls(folder, 0)
        spool.closed = True
        with suppress(DamagedFile):
            for segment in sorted(folder.glob("*.chunks")):
                with segment.open("rb") as file:
                    for chunk, frame in chunks.read_frames(file):
                        if not spool._entries:
                            spool._first_number = chunk.number
                        if chunk.number != spool._first_number + len(spool._entries):
                            raise DamagedFile("a chunk is missing")
                        spool._entries.append(_Entry(segment, file.tell() - len(frame), len(frame)))
        return spool

    def append(self, chunk: Chunk, essential: bool = False) -> bool:
        """Numbers and stores a chunk, and returns whether it fitted. Essential ones always do."""
        with self._changed:
            chunk.number = self._first_number + len(self._entries)
            frame = chunks.frame(chunk)
            if not self.full and self.held_bytes + len(frame) + self._reserve > self._limit:
                self.full = f"the spool reached its limit of {self._limit >> 20} MiB"
            was_full = bool(self.full)
            if was_full and not (essential or self._take_reserve(chunk, len(frame))):
                return False
            try:
                entry = self._write(chunk.number, frame)
            except OSError as error:
                self.full = self.full or f"the spool could not be written: {error.strerror}"
                if not (was_full or essential or self._take_reserve(chunk, len(frame))):
                    return False
                entry = _Entry(self._segment, 0, len(frame), unwritten=frame)
            self._entries.append(entry)
            self.held_bytes += len(frame)
            self._unread_bytes += len(frame)
            linger_s = self._records_linger_s if chunk.source == Chunk.RECORDS else _LINGER_S
            due_s = 0 if self._unread_bytes >= _READ_BYTES else time.monotonic() + linger_s
            if due_s < self._due_s:
                self._due_s = due_s
                self._changed.notify_all()
            return True

    def _take_reserve(self, chunk: Chunk, size: int) -> bool:
        """Returns whether a chunk may use the room that a full spool keeps for records."""
        if chunk.source != Chunk.RECORDS or self._reserve < 0:
            return False
        self._reserve -= size
        if self._reserve < 0:
            self.full += ", with no room for the last mappings, code loads and traces either"
        return self._reserve >= 0

    def _write(self, number: int, frame: bytes) -> _Entry:
        if self._file < 0 or self._segment_size >= _SEGMENT_BYTES:
            segment = self.folder / f"{number:012}.chunks"
            opened = os.open(segment, os.O_WRONLY | os.O_CREAT, 0o600)
            if self._file >= 0:
                os.close(self._file)
            if not self._entries and self._segment != self.folder:
                self._segment.unlink()
            self._segment, self._segment_size, self._file = segment, 0, opened
        done = 0
        while done < len(frame):
            done += os.pwrite(self._file, frame[done:], self._segment_size + done)
        self._segment_size += done
        return _Entry(self._segment, self._segment_size - done, done, time.monotonic())

    def keep_durable(self) -> None:
        """Syncs overdue chunks to disk until the spool is closed.

        It needs a separate thread, because a busy disk can take seconds to sync.
        """
        while not self.closed:
            time.sleep(_SYNC_INTERVAL_S)
            self._sync_backlog()

    def _sync_backlog(self) -> None:
        """Syncs the chunks if the host is slow to take them, so that they survive a power cut."""
        now = time.monotonic()
        with self._changed:
            # Having been read proves nothing: buffers take data long after a cable is pulled.
            if not self._entries or now - self._entries[0].made_s < _OVERDUE_S + 2 * _LINGER_S:
                return
            paths = {self.folder}
            for entry in reversed(self._entries):
                if entry.made_s < self._synced_s:
                    break
                paths.add(entry.segment)
            self._synced_s = now
        for path in paths:
            with suppress(OSError):
                descriptor = os.open(path, os.O_RDONLY)
                try:
                    os.fsync(descriptor)
                finally:
                    os.close(descriptor)

    def is_crowded(self) -> bool:
        """Returns whether it is over half full, but still takes chunks."""
        return not self.full and self.held_bytes > self._limit // 2

    def read(self, number: int, timeout_s: float) -> tuple[bytes, int] | None:
        """Returns frames from `number` on, and how many, or None once there will be no more."""
        with self._changed:
            if number < self._first_number:
                raise CardprofError(f"chunk {number} was acknowledged, and is no longer spooled")
            self._changed.wait_for(
                lambda: self.closed or number < self._first_number + len(self._entries), timeout_s
            )
            while not self.closed and 0 < (left_s := self._due_s - time.monotonic()) < math.inf:
                self._changed.wait(left_s)
            entries: list[_Entry] = []
            size = 0
            for index in range(max(number - self._first_number, 0), len(self._entries)):
                if size >= _READ_BYTES:
                    break
                entries.append(self._entries[index])
                size += entries[-1].size
            else:
                self._due_s, self._unread_bytes = math.inf, 0
            if self.closed and not entries:
                return None
            return b"".join(_frames_of(entries)), len(entries)

    def acknowledge(self, next_number: int) -> None:
        """Drops the chunks before `next_number`, which the host has stored."""
        with self._changed:
            while self._entries and self._first_number < next_number:
                entry = self._entries.popleft()
                self._first_number += 1
                self.held_bytes -= entry.size
                next_segment = self._entries[0].segment if self._entries else self._segment
                if entry.segment not in (next_segment, self.folder):
                    entry.segment.unlink(missing_ok=True)

    def close(self) -> None:
        with self._changed:
            self.closed = True
            if self._file >= 0:
                os.close(self._file)
                self._file = -1
            self._changed.notify_all()

    def remove(self) -> None:
        self.close()
        with self._changed:
            self._entries.clear()
            shutil.rmtree(self.folder, ignore_errors=True)
