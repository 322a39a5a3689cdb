"""Makes the chunks of an import's samples, and puts them in order of time."""

import os
from collections.abc import Iterable, Iterator
from typing import BinaryIO, NamedTuple

from cardprof.common import chunks
from cardprof.formats.perf_data.metadata import Metadata
from cardprof.formats.perf_data.rewriter import Rewriter
from cardprof.proto.raw_pb2 import Chunk


class _Place(NamedTuple):
    """Where a chunk is in the scratch file."""

    offset: int
    size: int


class SampleChunks:
    """Holds a recording's samples in the file `scratch` until its header has been written."""

    def __init__(self, metadata: Metadata, rewriter: Rewriter, scratch: BinaryIO) -> None:
        self.latest_ns = 0
        self._metadata, self._rewriter, self._scratch = metadata, rewriter, scratch
        self._chunks: list[tuple[int, _Place]] = []  # With the time of their earliest sample.

    @property
    def earliest_ns(self) -> int:
        return min([self.latest_ns, *(earliest_ns for earliest_ns, _ in self._chunks)])

    def add(self, blocks: Iterable[memoryview]) -> None:
        """Takes all the recording's records. The metadata must describe each before it comes."""
        waiting = []
        for block in blocks:
            for event in self._metadata.header.events[self._rewriter.event_count :]:
                self._rewriter.add_event(event)
            if self._metadata.defers_chains:
                # A thread may go back to user space much later, and on another CPU. So its chain
                # can be anywhere in the file.
                self._rewriter.keep_chains(block)
                waiting.append(self._store(block))
            else:
                self._rewrite(block)
        for place in waiting:
            self._rewrite(chunks.unpack(self._load(place)))

    def in_order(self) -> Iterator[Chunk]:
        """Yields the chunks by their earliest sample, which is the watermark of the one before."""
        self._chunks.sort()
        watermarks = [min(earliest_ns, self.latest_ns) for earliest_ns, _ in self._chunks[1:]]
        for (_, place), watermark_ns in zip(self._chunks, [*watermarks, 0], strict=False):
            chunk = self._load(place)
            chunk.watermark_ns = watermark_ns
            yield chunk

    def _rewrite(self, block: bytes | memoryview) -> None:
        for samples in self._rewriter.rewrite(block, self._metadata.branch_depth):
            self._chunks.append((samples.earliest_ns, self._store(samples.data)))
            self.latest_ns = max(self.latest_ns, samples.latest_ns)

    def _store(self, data: memoryview) -> _Place:
        content = chunks.pack(Chunk.SAMPLES, data).SerializeToString()
        place = _Place(self._scratch.tell(), self._scratch.write(content))
        self._scratch.flush()
        return place

    def _load(self, place: _Place) -> Chunk:
        return Chunk.FromString(os.pread(self._scratch.fileno(), place.size, place.offset))
