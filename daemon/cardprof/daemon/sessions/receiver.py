"""Stores one card's stream, and decodes it as it comes."""

import logging
import shutil
from collections.abc import Callable
from contextlib import ExitStack

from cardprof.common import chunks
from cardprof.common.errors import DamagedFile
from cardprof.common.perf_records import count_samples
from cardprof.common.private import open_private
from cardprof.daemon.sessions import budget
from cardprof.proto.raw_pb2 import Chunk, Event
from cardprof.results.clock import ROUND_TRIP
from cardprof.results.folder import ResultFolder
from cardprof.results.index.indexer import Indexer
from cardprof.results.raw import RawWriter, chunks_between, records_of
from cardprof.results.result import name_new_index
from cardprof.symbols.search.search import Search

log = logging.getLogger(__name__)


class Receiver:
    """Writes one card's raw data and index. Once the disk is full, it counts what it must drop."""

    def __init__(self, folder: ResultFolder, number: int, search: Search) -> None:
        self.disk_problem = ""
        self._entry = folder.manifest.cards[number]
        self._index_folder, self._search = folder.index(number), search
        self.writer = RawWriter(folder.raw(number))
        self.next_number = self.writer.next_number
        self.indexer: Indexer | None = None
        self._unstored: list[int] = []
        self._events: list[Event] = []
        self._clock_file = folder.clock(number)
        self._turn = ExitStack()  # Holds this stream's place among those that are decoded.
        self._is_live = False

    def catch_up(self) -> None:
        """Starts decoding, with what is stored already, unless too many other streams are."""
        self._is_live = budget.live_decoders.acquire(blocking=False)
        if not self._is_live:
            return
        self._turn.callback(budget.live_decoders.release)
        self.indexer = Indexer(self._index_folder, self._search)
        for chunk, _ in chunks_between(self.writer.path, 0, self.writer.size):
            self._decode(chunk)

    def set_clock(self, card_ns: int, between_ns: tuple[int, int]) -> None:
        """Takes the card's time, which was read between these two times of the host's."""
        with open_private(self._clock_file, "ab") as file:
            file.write(ROUND_TRIP.pack(between_ns[0], card_ns, between_ns[1]))

    def store(self, frames: bytes) -> list[Chunk]:
        """Appends some frames to the raw data, and returns their chunks.

        After this and `sync`, the chunks are on disk, or will be counted as lost.
        """
        parsed = chunks.consecutive(frames, self.next_number)
        if not self.disk_problem:
            try:
                self.writer.append(frames, len(parsed))
            except OSError as error:
                self._start_counting(error)
        self.next_number += len(parsed)
        return parsed

    def sync(self) -> bool:
        """Flushes the raw data to the disk, and returns whether that worked.

        If not, the stream must be read again from `next_number`, so that its losses are counted.
        """
        try:
            self.writer.sync()
        except OSError as error:  # Network and thin volumes learn only now that they are full.
            self._drop_index(error)
            self._start_counting(error)
            self.next_number = self.writer.next_number
            return False
        return True

    def decode(self, parsed: list[Chunk]) -> None:
        """Decodes chunks that came together, in one step of the decoder, or else counts them."""
        stored = [chunk for chunk in parsed if chunk.number < self.writer.next_number]
        for chunk in sorted(stored, key=lambda chunk: chunk.watermark_ns)[:-1]:
            chunk.watermark_ns = 0
        for chunk in parsed:
            if chunk.number < self.writer.next_number:
                self._decode(chunk)
            else:
                self._count(chunk)

    def finish(self, progress: Callable[[str], None]) -> None:
        """Completes the index, and names its locations.

        If this fails for lack of space, whoever opens the result builds its index.
        """
        with self._turn if self._is_live else budget.finishing:
            self._finish(progress)

    def _finish(self, progress: Callable[[str], None]) -> None:
        self.sync()
        try:
            progress("decoding the samples")
            if self.indexer:
                index = self.indexer.finish(self.writer.path)
            else:
                index = Indexer.rebuild(self.writer.path, self._index_folder, self._search)
            with index:
                name_new_index(index, self._search, progress)
        except (OSError, DamagedFile) as error:
            self._drop_index(error)
        self._close_indexer()

    def close(self) -> None:
        self._close_indexer()
        self._turn.close()
        self.writer.close()

    def _close_indexer(self) -> None:
        indexer, self.indexer = self.indexer, None
        if indexer:
            indexer.close()

    def _decode(self, chunk: Chunk) -> None:
        try:
            if self.indexer:
                self.indexer.add(chunk)
        except OSError as error:
            self._drop_index(error)

    def _drop_index(self, error: Exception) -> None:
        """Deletes the index to free space. It can be made again, and the raw data cannot."""
        log.warning("dropped the index of %s: %s", self._entry.name, error)
        self._close_indexer()
        shutil.rmtree(self._index_folder, ignore_errors=True)

    def _start_counting(self, error: OSError) -> None:
        """Stops storing chunks, and reads the header's events so that `_count` can count them."""
        self.disk_problem = f"the host could not store more: {error.strerror}"
        self._events = []
        for chunk, _ in chunks_between(self.writer.path, 0, self.writer.size):
            if chunk.source == Chunk.RECORDS and not self._events:
                self._count(chunk)

    def _count(self, chunk: Chunk) -> None:
        """Counts a chunk that was not stored. At the end, the manifest gets each event's losses."""
        if chunk.source == Chunk.SAMPLES:
            if not self._events:
                raise DamagedFile("samples come before the header")
            count_samples(chunks.unpack(chunk), self._events, self._unstored)
            return
        if chunk.source != Chunk.RECORDS:
            return
        on_card: list[int] = []
        for record in records_of(chunk).records:
            if record.HasField("header"):
                self._events = list(record.header.events)
                self._unstored = [0] * len(self._events)
            elif record.HasField("losses"):
                on_card = list(record.losses.samples)
            elif record.HasField("end"):
                self._entry.lost = [
                    n + sum(on_card[i : i + 1]) for i, n in enumerate(self._unstored)
                ]
