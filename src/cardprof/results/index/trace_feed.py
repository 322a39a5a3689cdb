"""Feeds the shims' logs to the trace's indexer, and keeps its failures away from the samples."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cardprof.proto.raw_pb2 import Trace
from cardprof.results.names import Progress
from cardprof.results.raw import chunks_between, records_of
from cardprof.results.trace.indexer import CameLate, TraceIndexer

log = logging.getLogger(__name__)


class TraceFailed(Exception):
    """The trace could not be indexed. Its text says why."""


class TraceFeed:
    def __init__(self, trace: TraceIndexer) -> None:
        self._trace, self._failure = trace, ""
        self._offsets: dict[int, None] = {}  # Of the stored chunks that must be read again.

    def add(self, part: Trace, offset: int | None) -> None:
        """Takes a part of a running session, or of the stored chunk that begins at `offset`.

        A stored part's numerous records wait until all else is known, so that nothing comes late.
        """
        if self._failure:
            return
        with self._guarded():
            if not self._trace.describe(part):
                return
            if offset is None:
                self._trace.add(part)
            else:
                self._offsets[offset] = None

    @contextmanager
    def finishing(self, raw: Path, progress: Progress) -> Iterator[None]:
        """Adds what waits in the raw file. Raises TraceFailed for any failure before or within."""
        self._raise_any_failure()
        with self._guarded():
            self._trace.end()
            for done, offset in enumerate(self._offsets):
                progress(f"indexing: the trace, {done / len(self._offsets):.0%}")
                ((chunk, _),) = chunks_between(raw, offset, offset + 1)
                for record in records_of(chunk).records:
                    if record.HasField("trace"):
                        self._trace.add(record.trace)
        self._raise_any_failure()
        with self._guarded():
            yield
        self._raise_any_failure()

    def _raise_any_failure(self) -> None:
        if self._failure:
            raise TraceFailed(self._failure)

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            # After an OSError, such as a full disk, the index is built in another place.
            if isinstance(error, OSError | CameLate) or not self._trace.has_logs:
                raise
            log.debug("indexing the trace failed", exc_info=True)
            self._trace.free()
            self._failure = (
                "there was too little memory to index it"
                if isinstance(error, MemoryError)
                else f"cardprof failed to index it ({error!r})"
            )
