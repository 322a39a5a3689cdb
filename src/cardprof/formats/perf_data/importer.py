"""Rewrites a perf.data as raw chunks, so that it meets the same decoder and search as a session."""

import os
import re
import struct
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import BinaryIO

from cardprof.common import chunks, side_band
from cardprof.common.errors import CardprofError, DamagedFile
from cardprof.common.perf_abi import FORMAT_LOST, Attributes, RecordType
from cardprof.common.perf_records import RECORD_HEAD
from cardprof.common.side_band import Mapped
from cardprof.common.text import counted, text
from cardprof.formats.perf_data.container import Block, Container
from cardprof.formats.perf_data.metadata import Metadata
from cardprof.formats.perf_data.this_machine import ThisMachine
from cardprof.proto.raw_pb2 import Chunk, End, Losses, Mapping, Note, Record, Records, Task
from cardprof.results.raw import RawWriter

_ATTRIBUTES, _BUILD_ID, _ROUND_END, _EVENT_UPDATE, _FEATURE = 64, 67, 68, 78, 80
_UPDATE_NAME = 2
_MODE_MASK, _MODE_LINUX, _MODE_USER = 7, 1, 2
_MISC_MADE_UP_FORK = 1 << 13
_LINUX_IMAGE = b"[kernel.kallsyms]"
_MODULE_SUFFIX = re.compile(rb"\.ko(\.(xz|gz|zst))?$")
_RECORDS_PER_CHUNK = 64


class Importer:
    """Converts one perf.data. `name` is what messages call it."""

    def __init__(self, source: BinaryIO, name: str) -> None:
        self._source, self._name = source, name
        self._metadata = Metadata()
        self._container = Container(source, name, self._metadata)
        self._changes: list[Task | Mapped] = []
        self._lost_by_id: Counter[int] = Counter()
        self._damaged_records = 0
        self._end = End()
        self._first_ns = 0
        # After a round, everything up to the end of the round before it has been written.
        self._round_ends = [0, 0]

    @property
    def hostname(self) -> str:
        return text(self._metadata.header.hostname)

    def write(self, raw: Path, progress: Callable[[str], None]) -> None:
        """Writes the raw file. A damaged perf.data gives a result that says it was cut short."""
        # A pipe describes itself only at its end, but the header must come before the samples.
        with tempfile.TemporaryFile(dir=raw.parent) as samples, closing(RawWriter(raw)) as writer:
            done = 0
            try:
                for block in self._container.blocks():
                    samples.write(chunks.frame(self._chunk(block)))
                    progress(f"importing: {(done := done + len(block.data)) >> 20:,} MiB")
            except DamagedFile as error:
                self._end.cut_short = f"{self._name} is damaged: {error}"
            if not self._metadata.header.events:
                raise CardprofError(
                    f"{self._name} describes no events; it is damaged, or was cut very early"
                )
            records = self._records()
            while batch := list(islice(records, _RECORDS_PER_CHUNK)):
                writer.add(chunks.pack(Chunk.RECORDS, Records(records=batch).SerializeToString()))
            samples.seek(0)
            for chunk, _ in chunks.read_frames(samples):
                writer.add(chunk)

    def _chunk(self, block: Block) -> Chunk:
        """Returns the block as a chunk of samples, and takes note of its other records."""
        chunk = chunks.pack(Chunk.SAMPLES, block.data)
        ends_round = False
        for record in block.others:
            try:
                ends_round |= self._read(record) == _ROUND_END
            except (struct.error, IndexError):
                self._damaged_records += 1
        if ends_round:
            chunk.watermark_ns = self._round_ends[0]
            self._round_ends = [self._round_ends[1], self._end.time_ns]
        if block.last_sample:
            self._end.time_ns = max(
                self._end.time_ns, self._metadata.sample_time_ns(block.last_sample)
            )
            self._first_ns = self._first_ns or self._end.time_ns
        return chunk

    def _read(self, record: bytes) -> int:
        """Takes note of a record that is not a sample, and returns its type."""
        kind, misc, _ = RECORD_HEAD.unpack_from(record)
        metadata = self._metadata
        if kind == _ATTRIBUTES:
            end = 8 + struct.unpack_from("<I", record, 12)[0]
            metadata.add_event(record[8:end], record[end:])
        elif kind == _BUILD_ID:
            metadata.add_build_id(record)
        elif kind == _FEATURE:
            metadata.add_feature(struct.unpack_from("<Q", record, 8)[0], record[16:])
        elif kind == _EVENT_UPDATE and record[8] == _UPDATE_NAME:
            metadata.name_event(struct.unpack_from("<Q", record, 16)[0], record[24:])
        elif kind == RecordType.LOST_SAMPLES:
            self._lost_by_id[metadata.trailer(record)[1]] += struct.unpack_from("<Q", record, 8)[0]
        elif kind <= RecordType.MMAP2:
            self._read_side_band(record, misc)
        return int(kind)

    def _read_side_band(self, record: bytes, misc: int) -> None:
        change = side_band.parse(record, self._metadata.trailer(record)[0])
        if isinstance(change, Task):
            # perf makes up a fork for each thread that was running already. Such a process has
            # mappings of its own, and none of its parent's.
            if change.kind == Task.FORK and misc & _MISC_MADE_UP_FORK and change.pid == change.tid:
                change.parent_pid = 0
            self._changes.append(change)
        elif change and misc & _MODE_MASK <= _MODE_USER:  # The other modes are a guest's.
            if misc & _MODE_MASK == _MODE_LINUX:
                change.mapping.kind = Mapping.LINUX_MODULE
            self._changes.append(change)

    def _records(self) -> Iterator[Record]:
        """Yields everything but the samples, from the header to the end."""
        yield Record(header=self._metadata.header)
        machine = ThisMachine(self._metadata.header, os.fstat(self._source.fileno()).st_mtime)
        memory = []
        for change in self._changes:
            if isinstance(change, Task):
                yield Record(task=change)
                continue
            mapping = change.mapping
            if mapping.kind == Mapping.MEMORY:
                memory.append(mapping)
            elif mapping.path.startswith(_LINUX_IMAGE):
                self._describe_linux(mapping)
                yield from machine.kallsyms(mapping)
            else:
                known = mapping.identity or self._metadata.build_ids.get(mapping.path)
                mapping.identity = known or machine.identify(change)
                if mapping.kind == Mapping.LINUX_MODULE:
                    mapping.path = _MODULE_SUFFIX.sub(b"", mapping.path.strip(b"[]")) + b".ko"
            yield Record(mapping=mapping)
        yield from machine.announcements(memory, (self._end.time_ns - self._first_ns) / 1e9)
        if self._damaged_records:
            skipped = counted(self._damaged_records, "damaged record")
            yield Record(note=Note(text=f"The import skipped {skipped}."))
        if self._metadata.damaged_features:
            sections = counted(self._metadata.damaged_features, "damaged section")
            yield Record(
                note=Note(
                    text=f"The import skipped {sections} of perf's header, so build ids or the "
                    "names of events may be missing."
                )
            )
        yield Record(losses=self._losses())
        yield Record(end=self._end)

    def _describe_linux(self, image: Mapping) -> None:
        """Rewrites perf's mapping of Linux itself as an agent would have recorded it."""
        image.kind = Mapping.LINUX
        image.anchor = text(image.path.removeprefix(_LINUX_IMAGE)) or "_text"
        image.anchor_address, image.file_offset = image.file_offset, 0
        image.identity = image.identity or self._metadata.build_ids.get(_LINUX_IMAGE, "")
        image.path, image.size = b"vmlinux", image.size or (1 << 64) - 1 - image.start

    def _losses(self) -> Losses:
        """Returns each event's lost samples, or no counts at all if perf did not keep any."""
        events = self._metadata.header.events
        lost = [sum(self._lost_by_id[n] for n in event.ids) for event in events]
        lost[0] += self._lost_by_id.total() - sum(lost)
        lost = [min(count, 1 << 62) for count in lost]
        # Newer versions of perf store Linux's full count. Older ones have only what the rings said.
        is_counted = all(
            Attributes.parse(event.attributes).read_format & FORMAT_LOST for event in events
        )
        return Losses(samples=lost) if is_counted or any(lost) else Losses()
