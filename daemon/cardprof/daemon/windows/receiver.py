"""Stores one card's stream as segments, and has them made into windows as they are complete."""

import logging
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from cardprof.common import chunks
from cardprof.common.private import make_private_folder
from cardprof.daemon.cards.connection import Abandoned
from cardprof.daemon.windows.maker import LOOKAHEAD_NS, Maker
from cardprof.daemon.windows.segments import Segment, Timed, chunks_of, segments_in
from cardprof.proto.raw_pb2 import Chunk, Note, Record, Records
from cardprof.results.raw import RawWriter

log = logging.getLogger(__name__)

_KEPT_IN_RESULT = ("header", "output", "end")
_NOTE = "This session's samples went to a store, and `cardprof query` reads them."
_LIVE_NS = 10**10
_PAUSE_S = 1.0


class WindowReceiver:
    """Takes the place of `Receiver`. The session's result gets only the program's output and end.

    While the disk is full it takes nothing, so the card keeps the data.
    """

    disk_problem = ""
    indexer = None

    def __init__(self, maker: Maker) -> None:
        self._maker, self._folder = maker, maker.segments
        make_private_folder(self._folder)
        self.writer = RawWriter(maker.result.raw(maker.card))
        self._segment: Segment | None = None
        self._file: RawWriter | None = None
        self.next_number = self._latest_ns = 0
        self._offset_ns = time.time_ns() - time.monotonic_ns()  # From the card's clock to the day.
        self._has_failed = self._is_ended = self._is_closed = False
        self._changed = threading.Event()
        self._thread = threading.Thread(target=self._make_all, daemon=True)
        if found := segments_in(self._folder):
            self._open(last := found[-1])
            times = (each.time_ns for each in chunks_of(last.path(self._folder)))
            self._latest_ns = max(last.start_ns, *times, 0)
            self._offset_ns = last.start_ms * 10**6 - last.start_ns

    def catch_up(self) -> None:
        self._thread.start()
        self._changed.set()

    def set_clock(self, card_ns: int, _between_ns: tuple[int, int] = (0, 0)) -> None:
        """Takes the card's present time. After its restart, that is not the stream's clock."""
        if not self._segment or abs(card_ns - self._latest_ns) < _LIVE_NS:
            self._offset_ns = time.time_ns() - card_ns
            self._latest_ns = self._latest_ns if self._segment else card_ns

    def store(self, frames: bytes) -> list[Chunk]:
        if not self._has_failed:
            try:
                for chunk in chunks.consecutive(frames, self.next_number):
                    self._add(Timed.of(chunk))
            except OSError as error:
                self._fail(error)
        return []

    def sync(self) -> bool:
        """Returns False if the stream must be read again from `next_number`."""
        try:
            self.writer.sync()
            if self._file:
                self._file.sync()
        except OSError as error:
            self._fail(error)
        if self._segment and self._file:
            self.next_number = self._segment.first_chunk + self._file.next_number
        has_failed, self._has_failed = self._has_failed, False
        return not has_failed

    def decode(self, parsed: list[Chunk]) -> None:
        """The maker's thread does that."""

    def finish(self, progress: Callable[[str], None]) -> None:
        """Makes the last windows."""
        progress("making the last windows")
        self.sync()
        self._is_ended = True
        self._changed.set()
        self._thread.join()
        if self._is_closed:
            raise Abandoned

    def close(self) -> None:
        self._is_closed = True
        self._changed.set()
        self.writer.close()
        if self._file:
            self._file.close()

    def _fail(self, error: OSError) -> None:
        log.warning("cannot store the data of %s, so it waits there: %s", self._maker.name, error)
        self._has_failed = True
        time.sleep(_PAUSE_S)

    def _add(self, timed: Timed) -> None:
        if not self._segment:
            self._begin(0, (self._latest_ns + self._offset_ns) // 10**6)
        elif timed.time_ns:
            window_ms, time_ms = self._maker.window_ms, (timed.time_ns + self._offset_ns) // 10**6
            # All cards' windows begin at the same times of day.
            if (start_ms := time_ms - time_ms % window_ms) > self._segment.start_ms:
                self._begin(self._segment.number + 1, start_ms)
        assert self._file
        if kept := [r for r in timed.records if r.WhichOneof("kind") in _KEPT_IN_RESULT]:
            if not self.writer.size:
                kept.append(Record(note=Note(text=_NOTE)))
            self.writer.add(chunks.pack(Chunk.RECORDS, Records(records=kept).SerializeToString()))
        self._file.append(chunks.frame(timed.chunk), 1)
        self.next_number += 1
        if timed.time_ns > self._latest_ns:
            self._latest_ns = timed.time_ns
            if timed.time_ns >= self._maker.due_ns:
                self._changed.set()

    def _begin(self, number: int, start_ms: int) -> None:
        if self._file:
            self._file.sync()
        self._open(Segment(number, self.next_number, start_ms, start_ms * 10**6 - self._offset_ns))
        folder = os.open(self._folder, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
        self._changed.set()

    def _open(self, segment: Segment) -> None:
        earlier, self._file = self._file, RawWriter(segment.path(self._folder))
        self._segment, self.next_number = segment, segment.first_chunk + self._file.next_number
        if earlier:
            earlier.close()

    def _make_all(self) -> None:
        with suppress(Abandoned):
            while self._changed.wait() and not self._is_closed:
                self._changed.clear()
                is_ended = self._is_ended
                try:
                    if is_ended:
                        self._end_last_segment()
                    complete_ns = None if is_ended else self._latest_ns - LOOKAHEAD_NS
                    while not self._is_closed and self._maker.make_next(complete_ns):
                        pass
                except OSError as error:
                    log.warning("cannot make a window of %s: %s", self._maker.name, error)
                    time.sleep(_PAUSE_S)
                if is_ended:
                    return

    def _end_last_segment(self) -> None:
        """Begins an empty one. If a lost card returns, the rest of its data goes there."""
        if self._segment and self._file and self._file.size:
            self._begin(self._segment.number + 1, self._segment.ms_at(self._latest_ns) + 1)
