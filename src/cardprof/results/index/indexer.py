"""Builds one card's index, by handing each of its records to the part that needs it."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

import msgspec

from cardprof.common.errors import DamagedFile
from cardprof.proto.raw_pb2 import Chunk, End, Header, Losses, Records
from cardprof.results.decode.announcements import Announcements
from cardprof.results.decode.decoder import Decoder
from cardprof.results.gpu.indexer import GpuIndexer
from cardprof.results.index import seal, session_summary, unsampled
from cardprof.results.index.index import Index
from cardprof.results.index.measures import Measures
from cardprof.results.index.ring_feed import RING_SOURCES, RingFeed
from cardprof.results.index.rows import RowWriter
from cardprof.results.index.summary import Summary
from cardprof.results.index.summed import Summed
from cardprof.results.index.trace_feed import TraceFailed, TraceFeed
from cardprof.results.names import Progress
from cardprof.results.pauses import Pauses
from cardprof.results.process_history import ProcessHistory
from cardprof.results.raw import chunks_between, records_of
from cardprof.results.trace.indexer import CameLate, TraceIndexer
from cardprof.results.trace.stacks import Tree
from cardprof.results.waits.indexer import WaitIndexer
from cardprof.symbols.jit.saved import saved_files
from cardprof.symbols.model import Module
from cardprof.symbols.search.search import Search
from cardprof.symbols.unwind.unwinder import Unwinder

MAX_EVENTS = 4096
_MAX_NOTES = 50


class Indexer:
    """Builds an index in `folder`, which it empties first.

    During a session, `add` each chunk and then call `finish`. The index is valid only once that
    has returned. To give up instead, call `close`.

    If the trace cannot be indexed, the index is built again without it, so that the samples stay
    readable. `trace_failure` is then the reason.
    """

    def __init__(self, folder: Path, search: Search, trace_failure: str = "") -> None:
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        self.summary = Summary(stamp=secrets.token_hex(8), trace_failure=trace_failure)
        self._folder, self._search = folder, search
        self._end: End | None = None
        self._losses = Losses()
        self._history = ProcessHistory()
        self._decoder = Decoder(self._history, Unwinder(search))
        self._replay = self._decoder.replay
        self._announcements = Announcements(self._replay, search.places.result_files)
        self._pauses = Pauses(self.summary)
        files = search.places.result_files
        self._checksums = checksums = seal.Checksums()
        self._trace = TraceIndexer(
            folder / "trace", self.summary, files, self._history, self._pauses, checksums
        )
        self._logs = TraceFeed(self._trace)
        self._measures = Measures(folder, self.summary, checksums)
        self._rows = RowWriter(folder, self.summary, checksums)
        self._rings = RingFeed(self._decoder, self._rows, self._measures)
        self._gpu = GpuIndexer(folder, self.summary)
        self._waits = WaitIndexer(folder, self.summary, self._history)
        self._summed = Summed()

    @classmethod
    def rebuild(
        cls,
        raw: Path,
        folder: Path,
        search: Search,
        progress: Progress = lambda _: None,
        trace_failure: str = "",
    ) -> Index:
        """Builds and returns the index of a finished session."""
        with closing(cls(folder, Search(search.places), trace_failure)) as indexer:
            damage = indexer._add_stored(raw, progress)
            try:
                return indexer._write(raw, damage, progress)
            except TraceFailed as error:
                trace_failure = str(error)
        return cls.rebuild(raw, folder, search, progress, trace_failure)

    @property
    def has_end(self) -> bool:
        """Whether the record that ends the session has arrived."""
        return self._end is not None

    def modules(self) -> list[Module]:
        """Returns the modules that samples have touched so far. Another thread may call this."""
        return list(self._decoder.modules)

    def add(self, chunk: Chunk) -> None:
        """Takes the next chunk of a running session."""
        if chunk.source in RING_SOURCES:
            self._rings.add(chunk)
        else:
            self._add_records(records_of(chunk))
        self._rings.release(self._announcements.complete_ns)

    def finish(self, raw: Path) -> Index:
        """Completes and returns the index. It starts over if a record came too late."""
        trace_failure = ""
        with closing(self):
            self.summary.notes += self._announcements.finish()
            if self._decoder.is_started and not self._replay.needs_rebuild:
                self._rings.flush()
            if not (self._replay.needs_rebuild or saved_files(self._search.places)):
                try:
                    return self._write(raw)
                except TraceFailed as error:
                    trace_failure = str(error)
                except CameLate:
                    pass
        return self.rebuild(raw, self._folder, self._search, trace_failure=trace_failure)

    def close(self) -> None:
        """Frees the decoder, the call tree and the trace. It may be called more than once."""
        self._decoder.close()
        self._rows.close()
        self._trace.free()

    def _add_stored(self, raw: Path, progress: Progress) -> str:
        """Reads a whole raw file. Returns how it is damaged, or an empty string.

        All records are read before any sample, so that none can come too late.
        """

        def stored_chunks(step: str) -> Iterator[tuple[Chunk, int]]:
            """Yields each chunk, and where it begins."""
            size, offset = raw.stat().st_size, 0
            for chunk, end in chunks_between(raw, 0, size):
                progress(f"indexing: {step}, {end / size:.0%}")
                yield chunk, offset
                offset = end

        damage = ""
        try:
            for chunk, offset in stored_chunks("reading the records"):
                if chunk.source not in RING_SOURCES:
                    self._add_records(records_of(chunk), offset)
        except DamagedFile as error:
            damage = str(error)
        saved = saved_files(self._search.places)
        for file in saved:
            self._announcements.add_saved(file)
        self.summary.saved_files = bool(saved)
        self.summary.notes += self._announcements.finish()
        try:
            again = stored_chunks("decoding the samples")
            self._rings.add_stored(c for c, _ in again if c.source in RING_SOURCES)
        except DamagedFile as error:
            damage = str(error)
        return damage

    def _add_records(self, records: Records, offset: int | None = None) -> None:
        """`offset` is where their chunk begins, if they come from a stored session."""
        for record in records.records:
            match record.WhichOneof("kind"):
                case "mapping":
                    self._history.add_mapping(record.mapping)
                    self._replay.add_mapping(record.mapping)
                case "task":
                    self._replay.add_task(record.task, self._history.add_task(record.task))
                case "sums":
                    self._summed.add(record.sums)
                case "label":
                    self._history.labels.add(record.label)
                case "counts":
                    self._measures.add_counts(record.counts)
                case "context":
                    self._measures.add_context(record.context)
                case "trace" if not self.summary.trace_failure:
                    self._logs.add(record.trace, offset)
                case "gpu_readings":
                    self._gpu.add(record.gpu_readings)
                case "python_evaluator":
                    self._decoder.python.add_evaluator(record.python_evaluator)
                case "python_codes":
                    self._decoder.python.describe(record.python_codes)
                case "switch":
                    self._pauses.add_switch(record.switch)
                case "event_ids" if self._decoder.is_started:
                    self._decoder.add_ids(record.event_ids.event, record.event_ids.ids)
                case "wait_reading":
                    self._waits.describe(record.wait_reading)
                case "announcement":
                    self._announcements.add(record.announcement)
                case "clocks":
                    self._announcements.add_clocks(record.clocks)
                    session_summary.describe_clocks(self.summary, record.clocks)
                case "file_part":
                    part = record.file_part
                    self._search.places.result_files.write(part.identity, part.offset, part.data)
                case "note" if len(self.summary.notes) < _MAX_NOTES:
                    self.summary.notes.append(record.note.text)
                case "losses":
                    self._losses.CopyFrom(record.losses)
                case "header" if not self._decoder.is_started:
                    self._start(record.header)
                case "end":
                    self._end, self._announcements.end_ns = record.end, record.end.time_ns
                    session_summary.describe_end(self.summary, record.end)

    def _start(self, header: Header) -> None:
        if not 0 < len(header.events) <= MAX_EVENTS - len(header.counted):
            raise DamagedFile(f"it has no events, or more than the limit of {MAX_EVENTS}")
        self._decoder.start(header)
        self._replay.was_injected = header.injected
        self._trace.injected = header.injected
        self._pauses.start(header)
        self._announcements.foreign_clock = header.foreign_clock
        self._search.places.linux_release = header.linux_release
        session_summary.describe_start(self.summary, header)
        self._measures.start(header)
        self._gpu.start(header.gpu)

    def _write(self, raw: Path, damage: str = "", progress: Progress = lambda _: None) -> Index:
        """Writes the files that are still missing, and last of all the summary."""
        decoder, summary, raw_bytes = self._decoder, self.summary, raw.stat().st_size
        if not decoder.is_started:
            decoder.start(Header())
        self._rings.flush()
        self._pauses.end_with_recording(self.has_end)
        summary.raw_bytes, summary.unwound = raw_bytes, decoder.unwound
        summary.threads = self._replay.sampled_threads()
        summary.malformed, summary.throttles = decoder.tally.malformed, decoder.tally.throttles
        summary.cut_stacks = int(decoder.cut_stacks.sum())
        for event, cut in zip(summary.events, decoder.cut_stacks.tolist(), strict=False):
            event.cut_stacks = cut
        session_summary.describe_losses(summary, decoder.lost.tolist(), self._losses, self.has_end)
        session_summary.describe_processes(summary, self._history, self._end)
        self._measures.finish(self._losses)
        self._summed.finish(self._folder, summary, decoder.many_locations, self._rows)
        with self._logs.finishing(raw, progress):
            progress("indexing: writing the index")
            tree = Tree(decoder.location, self._rows.extend, self._replay.past, decoder.python)
            self._trace.finish(tree)
            self._gpu.finish(self._trace, tree, self._rows)
        self._waits.finish(self._trace, decoder.location, self._rows)
        if self.has_end and not damage:
            lives = partial(self._waits.lives, self._trace)
            unsampled.add_rows(self._folder, summary, lives, decoder.location, self._rows)
        self._rows.finish(decoder.locations())
        decoder.close()
        decoder.python.tell_namesakes_apart()
        modules = list(dict.fromkeys([*decoder.modules, *self._replay.files.made_at_run_time]))
        (self._folder / "modules").write_bytes(msgspec.msgpack.encode(modules))
        threads = session_summary.all_threads(self._history)
        (self._folder / "tasks").write_bytes(msgspec.msgpack.encode(threads))
        if (excess := len(summary.notes) - _MAX_NOTES) > 0:
            summary.notes[_MAX_NOTES:] = [f"{excess} more notes are left out."]
        if damage or not self.has_end:
            summary.cut_short = damage or "the data stops before the session's end"
        draft = self._folder / "summary.draft"
        draft.write_bytes(msgspec.json.encode(summary))
        os.replace(draft, self._folder / "summary.json")
        seal.seal(self._folder, self._checksums)
        index = Index(self._folder, raw_bytes)
        index.modules = modules  # A JIT's are many, and naming would read them straight back.
        return index
