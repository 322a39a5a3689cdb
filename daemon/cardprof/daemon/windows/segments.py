"""The files into which a card's stream is cut. A file's name says where and when it starts."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from cardprof.common import chunks
from cardprof.common.errors import DamagedFile
from cardprof.proto.raw_pb2 import Chunk, Record
from cardprof.results.raw import records_of


class Segment(NamedTuple):
    number: int  # Of its window.
    first_chunk: int
    start_ms: int  # On the host's wall clock.
    start_ns: int  # On the card's clock.

    def path(self, folder: Path) -> Path:
        return folder / ("_".join(map(str, self)) + ".chunks")

    def ms_at(self, card_ns: int) -> int:
        return self.start_ms + max(card_ns - self.start_ns, 0) // 10**6


class Timed(NamedTuple):
    """A chunk, with its records and a time by which it was made. That is 0 if it says none."""

    chunk: Chunk
    records: list[Record]
    time_ns: int

    @classmethod
    def of(cls, chunk: Chunk) -> "Timed":
        records = list(records_of(chunk).records) if chunk.source == Chunk.RECORDS else []
        times = (max(r.clocks.monotonic_ns, r.trace.seen_ns, r.end.time_ns) for r in records)
        return cls(chunk, records, max(times, default=chunk.watermark_ns) % 2**62)


def segments_in(folder: Path) -> list[Segment]:
    names = (path.stem.split("_") for path in folder.glob("*.chunks"))
    return sorted(Segment(*map(int, name)) for name in names)


def chunks_of(path: Path) -> Iterator[Timed]:
    """Yields a segment's chunks, as far as they are whole."""
    with suppress(DamagedFile), path.open("rb") as file:
        for chunk, _ in chunks.read_frames(file):
            yield Timed.of(chunk)
