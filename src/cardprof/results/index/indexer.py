"""Builds one card's index from its chunks, as they arrive or all over again."""

import hashlib
import os
import secrets
import shutil
from collections import deque
from collections.abc import Iterator
from pathlib import Path

import msgspec
from google.protobuf.message import DecodeError

from cardprof.common import chunks
from cardprof.common.errors import DamagedFile
from cardprof.common.perf_abi import Attributes, Sample
from cardprof.common.text import text
from cardprof.proto.raw_pb2 import Chunk, End, Header, Losses, Records
from cardprof.results.decode.announcements import Announcements
from cardprof.results.decode.decoder import Batch, Decoder
from cardprof.results.decode.pipeline import done_behind, prepared_ahead
from cardprof.results.endings import Endings
from cardprof.results.gpu.indexer import GpuIndexer
from cardprof.results.index.index import Index, vouch_for
from cardprof.results.index.measures import Measures
from cardprof.results.index.rows import RowWriter
from cardprof.results.index.summary import Summary
from cardprof.results.trace.indexer import TraceIndexer
from cardprof.symbols.jit.saved import SavedFile, saved_files
from cardprof.symbols.model import Module
from cardprof.symbols.search.search import Search
from cardprof.symbols.unwind.unwinder import Unwinder

MAX_EVENTS = 4096
_MAX_NOTES = 50
_MAX_HELD_BYTES = 256 << 20
_MAX_WAITING_BYTES = 32 << 20
_END_OF_TIME = (1 << 64) - 1
_RINGS = (Chunk.SAMPLES, Chunk.SWITCHES)


def digest_of(saved: list[SavedFile]) -> str:
    return hashlib.sha256(msgspec.msgpack.encode(saved)).hexdigest() if saved else ""


def records_of(chunk: Chunk) -> Records:
    try:
        return Records.FromString(chunks.unpack(chunk))
    except DecodeError as error:
        raise DamagedFile(f"chunk {chunk.number} does not parse") from error


class Indexer:
    """Starts by emptying `folder`. The index is valid only once `finish` has returned."""

    def __init__(self, folder: Path, search: Search) -> None:
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        self.summary = Summary(stamp=secrets.token_hex(8))
        self._folder, self._search = folder, search
        self._decoder = Decoder(Unwinder(search))
        self._processes = self._decoder.processes
        self._announcements = Announcements(self._processes, search.places.own_files)
        self._trace = TraceIndexer(folder / "trace", search.places.own_files)
        self._has_header = self.has_end = False
        self._losses = Losses()
        self._waiting: deque[Chunk] = deque()
        self._waiting_bytes = 0
        self._measures = Measures(folder, self.summary)
        self._endings = Endings()
        self._rows = RowWriter(folder, self.summary)
        self._gpu = GpuIndexer(folder, self.summary)

    @classmethod
    def rebuild(cls, raw: Path, folder: Path, search: Search) -> Index:
        """Reads all records first, so that nothing can come too late for a sample."""
        indexer, damage = cls(folder, Search(search.places)), ""

        def whole_chunks() -> Iterator[Chunk]:
            with raw.open("rb") as file:
                yield from (chunk for chunk, _ in chunks.read_frames(file))

        try:
            for chunk in whole_chunks():
                if chunk.source not in _RINGS:
                    indexer._add_records(records_of(chunk))
        except DamagedFile as error:
            damage = str(error)
        saved = saved_files(search.places)
        for file in saved:
            indexer._announcements.add_saved(file)
        indexer.summary.saved_files = digest_of(saved)
        indexer.summary.notes += indexer._announcements.finish()
        try:
            rings = (chunk for chunk in whole_chunks() if chunk.source in _RINGS)
            with done_behind(indexer._rows.add) as write:
                for some in prepared_ahead(rings, indexer._unpack):
                    if until_ns := indexer._hold(some):
                        write(indexer._decoder.advance(until_ns))
        except DamagedFile as error:
            damage = str(error)
        indexer._processes.needs_rebuild = False
        return indexer._write(raw.stat().st_size, damage)

    def modules(self) -> list[Module]:
        """Those that samples have touched so far. Another thread may ask."""
        return list(self._decoder.modules)

    def add(self, chunk: Chunk) -> None:
        """Samples wait, still compressed, for code loads that are known to be late."""
        if chunk.source == Chunk.SAMPLES and self._has_header:
            self._waiting.append(chunk)
            self._waiting_bytes += len(chunk.zstd_payload)
        elif chunk.source in _RINGS:
            self._add_ring(chunk)
        else:
            self._add_records(records_of(chunk))
        self._release(self._announcements.complete_ns)

    def _release(self, until_ns: int) -> None:
        while self._waiting and (
            self._waiting[0].watermark_ns <= until_ns or self._waiting_bytes > _MAX_WAITING_BYTES
        ):
            chunk = self._waiting.popleft()
            self._waiting_bytes -= len(chunk.zstd_payload)
            self._add_ring(chunk)

    def _unpack(self, chunk: Chunk) -> Batch | bytes:
        if not self._has_header:
            raise DamagedFile("samples come before the header")
        data = chunks.unpack(chunk)
        return self._decoder.scan(data) if chunk.source == Chunk.SAMPLES else data

    def _add_ring(self, chunk: Chunk) -> None:
        if until_ns := self._hold([(chunk, self._unpack(chunk))]):
            self._advance(until_ns)

    def _hold(self, unpacked: list[tuple[Chunk, Batch | bytes]]) -> int:
        """Returns until when samples are now to be decoded, or 0."""
        for chunk, content in unpacked:
            if isinstance(content, bytes):
                self._measures.add_switches(chunk.ring, content)
            else:
                self._decoder.hold(content)
        if self._decoder.held_bytes > _MAX_HELD_BYTES:
            return self._decoder.latest_held_ns() + 1
        return max((chunk.watermark_ns for chunk, _ in unpacked), default=0)

    def finish(self, raw: Path) -> Index:
        self.summary.notes += self._announcements.finish()
        if self._has_header and not self._processes.needs_rebuild:
            self._release(_END_OF_TIME)
            self._advance(_END_OF_TIME)
        if self._processes.needs_rebuild or saved_files(self._search.places):
            self._decoder.close()
            self._rows.close()
            return self.rebuild(raw, self._folder, self._search)
        return self._write(raw.stat().st_size)

    def _add_records(self, records: Records) -> None:
        for record in records.records:
            match record.WhichOneof("kind"):
                case "mapping":
                    self._processes.add_mapping(record.mapping)
                    self._trace.lives.add_mapping(record.mapping)
                    self._endings.add_mapping(record.mapping)
                case "task":
                    self._processes.add_task(record.task)
                    self._trace.lives.add_task(record.task)
                    self._endings.add_task(record.task)
                    self._measures.add_task(record.task)
                case "counts":
                    self._measures.add_counts(record.counts)
                case "context":
                    self._measures.add_context(record.context)
                case "trace":
                    self._trace.add(record.trace)
                case "gpu_readings":
                    self._gpu.add(record.gpu_readings)
                case "announcement":
                    self._announcements.add(record.announcement)
                case "clocks":
                    self._announcements.add_clocks(record.clocks)
                case "file_part":
                    part = record.file_part
                    self._search.places.own_files.write(part.identity, part.offset, part.data)
                case "note" if len(self.summary.notes) < _MAX_NOTES:
                    self.summary.notes.append(record.note.text)
                case "losses":
                    self._losses.CopyFrom(record.losses)
                case "header" if not self._has_header:
                    self._start(record.header)
                case "end":
                    self._end(record.end)

    def _start(self, header: Header) -> None:
        if not 0 < len(header.events) <= MAX_EVENTS - len(header.counted):
            raise DamagedFile(f"it has no events, or more than the limit of {MAX_EVENTS}")
        self._has_header = True
        self._decoder.start(header)
        self._processes.was_injected = header.injected
        self._trace.injected, self._trace.starts_paused = header.injected, header.starts_paused
        self._announcements.foreign_clock = header.foreign_clock
        self._search.places.linux_release = header.linux_release
        summary = self.summary
        summary.recorder, summary.architecture = header.recorder, header.architecture
        summary.linux_release, summary.hostname = text(header.linux_release), text(header.hostname)
        summary.cpus, summary.start_ns = header.cpus, header.start_ns
        summary.target = Header.Target.Name(header.target).lower() if header.target < 4 else ""
        summary.command = [text(word) for word in header.command]
        summary.variables = [text(variable) for variable in header.variables]
        self._measures.start(header)
        self._gpu.start(header.gpu)
        for event in header.events:
            attributes = Attributes.parse(event.attributes)
            if attributes.sample_type & Sample.STACK_USER:
                summary.call_graph = "dwarf"
            elif attributes.sample_type & Sample.CALLCHAIN and summary.call_graph == "none":
                summary.call_graph = "fp"

    def _end(self, end: End) -> None:
        self.has_end, self._announcements.end_ns = True, end.time_ns
        summary = self.summary
        summary.duration_ns = max(end.time_ns - summary.start_ns, summary.duration_ns)
        summary.stopped_by, summary.cut_short = end.stopped_by, end.cut_short
        summary.exit_code = end.exit_code if end.HasField("exit_code") else None
        summary.signal = end.signal if end.HasField("signal") else None

    def _advance(self, until_ns: int) -> None:
        self._rows.add(self._decoder.advance(until_ns))
        self._rows.add_locations(self._decoder.locations())

    def _write(self, raw_bytes: int, damage: str = "") -> Index:
        decoder, summary = self._decoder, self.summary
        if not self._has_header:
            decoder.start(Header())
        self._advance(_END_OF_TIME)
        self._count_losses()
        self._measures.finish(self._losses)
        summary.raw_bytes, summary.threads, summary.unwound = (
            raw_bytes,
            self._processes.threads,
            decoder.unwound,
        )
        if self.has_end and not summary.lost_side_band:  # It goes by the records that are missing.
            self._endings.finish(summary)
        tally = decoder.tally
        summary.malformed, summary.throttles, summary.cut_stacks = (
            tally.malformed,
            tally.throttles,
            tally.cut,
        )
        self._trace.finish(summary)
        self._gpu.finish(self._trace, decoder, self._rows)
        self._rows.finish(decoder.locations())
        modules = list(dict.fromkeys([*decoder.modules, *self._processes.dynamic_files]))
        (self._folder / "modules").write_bytes(msgspec.msgpack.encode(modules))
        if len(summary.notes) > _MAX_NOTES:
            summary.notes[_MAX_NOTES:] = [
                f"{len(summary.notes) - _MAX_NOTES} more notes are left out."
            ]
        if damage or not self.has_end:
            summary.cut_short = damage or "the data stops before the session's end"
        decoder.close()
        draft = self._folder / "summary.draft"
        draft.write_bytes(msgspec.json.encode(summary))
        os.replace(draft, self._folder / "summary.json")
        vouch_for(self._folder)
        index = Index(self._folder, raw_bytes)
        index.modules = modules  # A JIT's are many, and naming would read them straight back.
        return index

    def _count_losses(self) -> None:
        losses, summary = self._losses, self.summary
        *in_rings, summary.lost_of_unknown_event = self._decoder.lost.tolist()
        for n, (event, in_ring) in enumerate(zip(summary.events, in_rings, strict=False)):
            counts = (in_ring, *losses.samples[n : n + 1])
            event.lost_at_least = max(counts)
            if self.has_end and n < len(losses.samples):
                event.lost = event.lost_at_least
        if self.has_end and losses.HasField("side_band"):
            summary.lost_side_band = losses.side_band
