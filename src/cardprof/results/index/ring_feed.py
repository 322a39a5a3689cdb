"""Feeds the chunks of perf's rings to the decoder, and the decoded samples to the index's rows."""

from collections import deque
from collections.abc import Iterator

from cardprof.common import chunks
from cardprof.common.errors import DamagedFile
from cardprof.proto.raw_pb2 import Chunk
from cardprof.results.decode.decoder import Batch, Decoder
from cardprof.results.decode.pipeline import done_behind, prepared_ahead
from cardprof.results.index.measures import Measures
from cardprof.results.index.rows import RowWriter

RING_SOURCES = (Chunk.SAMPLES, Chunk.SWITCHES)
_MAX_HELD_BYTES = 256 << 20
_MAX_WAITING_BYTES = 32 << 20
_END_OF_TIME = (1 << 64) - 1


class RingFeed:
    """Decides when samples are decoded.

    A chunk of samples first *waits*, still compressed, for code loads that are known to be late.
    The decoder then *holds* its samples until a watermark says that nothing older will come. Each
    stage lets samples go early when it has too many.
    """

    def __init__(self, decoder: Decoder, rows: RowWriter, measures: Measures) -> None:
        self._decoder, self._rows, self._measures = decoder, rows, measures
        self._waiting: deque[Chunk] = deque()
        self._waiting_bytes = 0

    def add(self, chunk: Chunk) -> None:
        """Takes a chunk of a running session."""
        if chunk.source == Chunk.SAMPLES and self._decoder.is_started:
            self._waiting.append(chunk)
            self._waiting_bytes += len(chunk.zstd_payload)
        else:
            self._feed(chunk)

    def release(self, until_ns: int) -> None:
        """Lets the waiting chunks go whose watermarks are no later than that."""
        while self._waiting and (
            self._waiting[0].watermark_ns <= until_ns or self._waiting_bytes > _MAX_WAITING_BYTES
        ):
            chunk = self._waiting.popleft()
            self._waiting_bytes -= len(chunk.zstd_payload)
            self._feed(chunk)

    def add_stored(self, ring_chunks: Iterator[Chunk]) -> None:
        """Takes all of a finished session's chunks, and shares the work among three threads."""
        with done_behind(self._rows.add) as write:
            for unpacked in prepared_ahead(ring_chunks, self._unpack):
                if until_ns := self._hold(unpacked):
                    write(self._decoder.advance(until_ns))

    def flush(self) -> None:
        """Decodes every sample that still waits or is held."""
        self.release(_END_OF_TIME)
        self._decode(_END_OF_TIME)

    def _feed(self, chunk: Chunk) -> None:
        if until_ns := self._hold([(chunk, self._unpack(chunk))]):
            self._decode(until_ns)

    def _unpack(self, chunk: Chunk) -> Batch | bytes:
        """Returns a chunk's samples, or the bytes of its context switches."""
        if not self._decoder.is_started:
            raise DamagedFile("samples come before the header")
        data = chunks.unpack(chunk)
        return self._decoder.scan(data) if chunk.source == Chunk.SAMPLES else data

    def _hold(self, unpacked: list[tuple[Chunk, Batch | bytes]]) -> int:
        """Hands the chunks on. Returns the time before which samples are now due, or 0."""
        for chunk, content in unpacked:
            if isinstance(content, bytes):
                self._measures.add_switches(chunk.ring, content)
            else:
                self._decoder.hold(content)
        if self._decoder.held_bytes > _MAX_HELD_BYTES:
            return self._decoder.latest_held_ns() + 1
        return max((chunk.watermark_ns for chunk, _ in unpacked), default=0)

    def _decode(self, until_ns: int) -> None:
        self._rows.add(self._decoder.advance(until_ns))
        self._rows.add_locations(self._decoder.locations())
