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
from cardprof.formats.perf_data.container import HARDWARE_TRACE, Container
from cardprof.formats.perf_data.metadata import Metadata
from cardprof.formats.perf_data.rewriter import Rewriter, Tally, plain_attributes
from cardprof.formats.perf_data.sample_chunks import SampleChunks
from cardprof.formats.perf_data.this_machine import VDSO, ThisMachine
from cardprof.proto.raw_pb2 import Chunk, End, Losses, Mapping, Note, Record, Records, Task
from cardprof.results.raw import RawWriter

_ATTRIBUTES, _BUILD_ID, _EVENT_UPDATE, _FEATURE = 64, 67, 78, 80
# Linux's types of record, and perf's own. Those that are not read hold nothing that a table needs.
_KNOWN_RECORDS = frozenset((*range(1, 23), *range(64, 87)))
_UPDATE_NAME = 2
_MODE_MASK, _MODE_LINUX, _MODE_USER = 7, 1, 2
_MISC_MADE_UP_FORK = 1 << 13
_LINUX_IMAGE = b"[kernel.kallsyms]"
_MODULE_SUFFIX = re.compile(rb"\.ko(\.(xz|gz|zst))?$")
_RECORDS_PER_CHUNK = 64


class Importer:
    """Converts one perf.data. `name` is its path, or what else messages call it."""

    def __init__(self, source: BinaryIO, name: str) -> None:
        self._source, self._name = source, name
        self._metadata = Metadata()
        self._container = Container(source, name, self._metadata)
        self._changes: list[Task | Mapped] = []
        self._lost_by_id: Counter[int] = Counter()
        self._damaged_records = 0
        self._end = End()
        self._unknown_records: Counter[int] = Counter()  # By type.
        self._has_hardware_trace = False

    @property
    def hostname(self) -> str:
        return text(self._metadata.header.hostname)

    def write(self, raw: Path, progress: Callable[[str], None]) -> None:
        """Writes the raw file. A damaged perf.data gives a result that says it was cut short."""
        # A pipe describes itself only at its end, but the header must come before the samples.
        with (
            tempfile.TemporaryFile(dir=raw.parent) as scratch,
            closing(Rewriter()) as rewriter,
            closing(RawWriter(raw)) as writer,
        ):
            samples = SampleChunks(self._metadata, rewriter, scratch)
            samples.add(self._blocks(progress))
            if not self._metadata.header.events:
                raise CardprofError(
                    f"{self._name} describes no events; it is damaged, or was cut very early"
                )
            if self._container.lacks_parts and not samples.latest_ns:
                raise CardprofError(
                    f"{self._name} was recorded with --threads, and its samples are in the files "
                    "data.0, data.1 and so on; import the whole folder that perf wrote"
                )
            self._end.time_ns = samples.latest_ns
            records = self._records(samples.latest_ns - samples.earliest_ns, rewriter.tally)
            while batch := list(islice(records, _RECORDS_PER_CHUNK)):
                writer.add(chunks.pack(Chunk.RECORDS, Records(records=batch).SerializeToString()))
            for chunk in samples.in_order():
                writer.add(chunk)

    def _blocks(self, progress: Callable[[str], None]) -> Iterator[memoryview]:
        """Yields all records in blocks, after taking note of those in each that are no samples."""
        done = 0
        try:
            for block in self._container.blocks():
                for record in block.others:
                    try:
                        self._read(record)
                    except (struct.error, IndexError):
                        self._damaged_records += 1
                yield block.data
                progress(f"importing: {(done := done + len(block.data)) >> 20:,} MiB")
        except DamagedFile as error:
            self._end.cut_short = f"{self._name} is damaged: {error}"

    def _read(self, record: bytes) -> None:
        """Takes note of a record that is not a sample."""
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
        elif kind == HARDWARE_TRACE:
            self._has_hardware_trace = True
        elif kind not in _KNOWN_RECORDS:
            self._unknown_records[kind] += 1
        elif kind <= RecordType.MMAP2:
            self._read_side_band(record, misc)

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

    def _records(self, duration_ns: int, tally: Tally) -> Iterator[Record]:
        """Yields everything but the samples, from the header to the end."""
        header = Record(header=self._metadata.header)
        for event in header.header.events:
            event.attributes = plain_attributes(event.attributes)
        yield header
        machine = ThisMachine(self._metadata.header, os.fstat(self._source.fileno()).st_mtime)
        memory = []
        for change in sorted(self._changes, key=_time_ns):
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
                if mapping.path == VDSO:
                    yield from machine.vdso(mapping)
                if mapping.kind == Mapping.LINUX_MODULE:
                    mapping.path = _MODULE_SUFFIX.sub(b"", mapping.path.strip(b"[]")) + b".ko"
            yield Record(mapping=mapping)
        yield from machine.announcements(memory, duration_ns / 1e9)
        yield from (Record(note=Note(text=note)) for note in self._notes(tally))
        yield Record(losses=self._losses())
        yield Record(end=self._end)

    def _notes(self, tally: Tally) -> Iterator[str]:
        """Yields a note on each thing that the import left out."""
        if damaged := self._damaged_records + tally.malformed:
            yield f"The import skipped {counted(damaged, 'damaged record')}."
        if self._metadata.damaged_features:
            sections = counted(self._metadata.damaged_features, "damaged section")
            yield (
                f"The import skipped {sections} of perf's header, so build ids or the names of "
                "events may be missing."
            )
        if unknown := self._unknown_records:
            types = ", ".join(str(kind) for kind, _ in unknown.most_common(5))
            yield (
                f"The import skipped {counted(unknown.total(), 'record')} of a type that cardprof "
                f"does not know ({types})."
            )
        if self._has_hardware_trace:
            yield (
                "The import skipped the recording's hardware trace. `perf inject --itrace` turns "
                "that into samples."
            )
        if tally.unknown_markers:
            yield (
                f"In {counted(tally.unknown_markers, 'call chain')}, the import skipped a value "
                "that is neither an address nor a known marker, and the entries that followed it."
            )
        if tally.missing_chains:
            yield (
                f"For {counted(tally.missing_chains, 'sample')}, the recording lacks the deferred "
                "user call chain. Linux writes that only once the thread is back in user space."
            )
        if self._metadata.has_branch_stacks:
            yield (
                "The stacks are from the CPU's branch records (LBR), which hold few calls. After a "
                "deeper call has returned they lack the outer callers, whose totals are then too "
                "low."
            )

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


def _time_ns(change: Task | Mapped) -> int:
    return change.time_ns if isinstance(change, Task) else change.mapping.time_ns
