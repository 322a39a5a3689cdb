"""Makes one card's segments into windows, one after the other."""

import logging
import os
import shutil
from collections.abc import Callable, Hashable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from cardprof.analysis.notes.losses import other_losses
from cardprof.analysis.notes.recording import failure_of
from cardprof.common import chunks
from cardprof.common.errors import CardprofError
from cardprof.common.perf_abi import FORMAT_LOST, Attributes
from cardprof.common.private import open_private
from cardprof.daemon import tallies
from cardprof.daemon.cards.connection import Abandoned
from cardprof.daemon.sessions import budget
from cardprof.daemon.trust.registry import LOCAL_CARD
from cardprof.daemon.windows import traces, unsampled
from cardprof.daemon.windows.carry import Carry, Shortened, shortened
from cardprof.daemon.windows.lines import lines_of
from cardprof.daemon.windows.outbox import Outbox
from cardprof.daemon.windows.segments import Segment, Timed, chunks_of, segments_in
from cardprof.daemon.windows.terms import FOLDER, WindowTerms
from cardprof.host.cache_layout import name_for
from cardprof.proto.daemon_pb2 import Window
from cardprof.proto.raw_pb2 import Chunk, End, Header, Record, Records, Trace
from cardprof.results import names
from cardprof.results.folder import ResultFolder
from cardprof.results.found.folder import FoundFolder
from cardprof.results.index.index import Index
from cardprof.results.index.indexer import Indexer
from cardprof.results.names import Lines, Names
from cardprof.results.trace.notes import lost_commands
from cardprof.store.parts import Part
from cardprof.store.window import Facts, Unsampled, window_of
from cardprof.symbols.search.candidates import CardFetch, Places
from cardprof.symbols.search.search import Search
from cardprof.symbols.search.store import KALLSYMS, Cache, ResultFiles

log = logging.getLogger(__name__)

# A window waits for this much of the next, which may still name its code.
LOOKAHEAD_NS = 2_500_000_000
_NEVER_NS = 1 << 63
_NOT_INDEXED = (None, "output", "end", "losses", "counts", "context", "saved_launch")
_TRACE_LOSSES = ("untimed", "damaged")  # The index of one window counts only these rightly.
_MOST_KNOWN_RULES = 100_000
_known_rules: dict[Hashable, Any] = {}  # Shared by all windows and cards.
# Arrow and malloc keep memory for each thread that uses them, and each card has a thread.
_pool = ThreadPoolExecutor(budget.FINISHERS)


class Maker:
    """`fetcher` returns what fetches files from the card, if that can be reached now."""

    def __init__(
        self,
        result: ResultFolder,
        card: int,
        terms: WindowTerms,
        cache: Path,
        fetcher: Callable[[], CardFetch | None],
    ) -> None:
        self.result, self.card, self._terms = result, card, terms
        self._entry = result.manifest.cards[card]
        self.name = os.uname().nodename if self._entry.name == LOCAL_CARD else self._entry.name
        self.window_ms = round(terms.window_s * 1000)
        self.due_ns = _NEVER_NS  # When the stream will have all that the next window needs.
        self._folder = result.path / FOLDER / str(card)
        self.segments = self._folder / "segments"
        self._files = ResultFiles(self._folder / "files")
        self._cache, self._fetcher = Cache(cache), fetcher

    def make_next(self, complete_ns: int | None) -> bool:
        """Makes the oldest window, if it ends by that time or the stream has ended."""
        self.due_ns = _NEVER_NS
        if len(found := segments_in(self.segments)) < 2:
            return False
        if complete_ns is not None and found[1].start_ns > complete_ns:
            self.due_ns = found[1].start_ns + LOOKAHEAD_NS
            return False
        with budget.finishing:
            carry = Carry.read(self._folder / "carry")
            if carry.number <= found[0].number:  # Otherwise an earlier daemon had made it.
                try:
                    is_last = complete_ns is None and len(found) == 2
                    making = _pool.submit(self._make, carry, found, is_last)
                except RuntimeError as error:  # Python is exiting.
                    raise OSError(f"no thread: {error}") from None
                making.result()
        found[0].path(self.segments).unlink()
        return True

    def _make(self, carry: Carry, found: list[Segment], is_last: bool) -> None:
        segment, following = found[:2]
        own, ahead, latest_ns = self._read(found)
        earlier = carry.records()
        records = earlier + [record for timed in own for record in timed.records]
        kept = shortened(records, carry.logs, following.start_ns, is_last)
        carry.created_ms = carry.created_ms or segment.start_ms
        times = segment.start_ms, following.start_ms
        part = Part(self.name, self.result.manifest.session, segment.number, segment.number, *times)
        header = next((r.header for r in (*records, *ahead) if r.HasField("header")), Header())
        lost = _lost(carry, header, records, is_last)
        counted = _counted(carry, header, [*records, *ahead], following.start_ns)
        facts = Facts(
            part, carry.created_ms, self._terms.labels, header, lost, counted, [], is_last
        )
        end = next((record.end for record in records if record.HasField("end")), None)
        facts.cut_short = self._why_cut_short(end) if is_last else ""
        facts.failure = _failure(end) if end else ""
        ending = Record(end=End(time_ns=max(latest_ns, following.start_ns), lists_survivors=True))
        try:
            raw = self._write_raw([*records, *ahead], ending, own)
            with self._indexed(raw) as (index, functions, lines):
                facts.notes = _notes(index, kept, records)
                facts.lost_commands = lost_commands(kept.trace_losses, bool(end and end.stopped_by))
                ended = unsampled.ended_in(records[len(earlier) :], records, index.tasks)
                facts.unsampled = _unsampled(index, facts, carry, ended, following.start_ns)
                window = window_of(index, functions, lines, facts)
            self._send(window, facts)
        except (OSError, Abandoned):
            raise
        except Exception as error:  # The store lists it as missing, and later ones are made.
            if type(error) in (RuntimeError, MemoryError):  # No thread starts while Python exits.
                raise OSError(f"no thread or no memory: {error}") from None
            is_expected = isinstance(error, CardprofError)
            what = f"window {segment.number} of {self.name}"
            log.error("cannot make %s: %s", what, error, exc_info=not is_expected)
            tallies.add(tallies.DROPPED_WINDOWS, self.name)
        carry.number = segment.number + 1
        carry.data = Records(records=kept.records).SerializeToString()
        carry.write(self._folder / "carry")
        self._tidy([*records, *ahead])
        if is_last and end:
            shutil.rmtree(self._files.folder, ignore_errors=True)

    def _read(self, found: list[Segment]) -> tuple[list[Timed], list[Record], int]:
        """Returns the oldest segment, the records that closely follow it, and the latest time."""
        own = list(chunks_of(found[0].path(self.segments)))
        ahead: list[Record] = []
        latest_ns = max((timed.time_ns for timed in own), default=0)
        for timed in (t for each in found[1:] for t in chunks_of(each.path(self.segments))):
            ahead += (r for r in timed.records if r.trace.lane != Trace.COMMANDS)
            latest_ns = max(latest_ns, timed.time_ns)
            if latest_ns >= found[1].start_ns + LOOKAHEAD_NS:
                break
        return own, ahead, latest_ns

    def _write_raw(self, records: list[Record], ending: Record, own: Iterable[Timed]) -> Path:
        with open_private(raw := self._folder / "raw", "wb") as file:
            batch, size = Records(), 0
            for record in (*records, ending):
                record = traces.narrowed(record) if record.HasField("trace") else record
                if record is ending or record.WhichOneof("kind") not in _NOT_INDEXED:
                    batch.records.append(record)
                    size += record.ByteSize()
                if size >= chunks.PART_BYTES or record is ending:
                    file.write(chunks.frame(chunks.pack(Chunk.RECORDS, batch.SerializeToString())))
                    batch, size = Records(), 0
            file.writelines(chunks.frame(t.chunk) for t in own if t.chunk.source == Chunk.SAMPLES)
        return raw

    @contextmanager
    def _indexed(self, raw: Path) -> Iterator[tuple[Index, Names, Lines]]:
        (self._files.folder / "loads").unlink(missing_ok=True)
        places = Places(self.result.manifest.search, self._files, self._cache, self._fetcher())
        if len(_known_rules) > _MOST_KNOWN_RULES:
            _known_rules.clear()
        places.known_rules = _known_rules
        with (
            Search(places) as search,
            closing(Indexer.rebuild(raw, self._folder / "index", search)) as index,
        ):
            functions = names.resolve_names(index, search, lambda _: None, FoundFolder(None))
            yield index, functions, lines_of(index, functions, search)

    def _send(self, window: Window, facts: Facts) -> None:
        dropped = Outbox(self.result.path).add(self.card, window)
        tallies.add(tallies.DROPPED_WINDOWS, self.name, dropped)
        tallies.add(tallies.SAMPLES, self.name, window.samples - len(facts.unsampled))
        tallies.add(tallies.LOST_SAMPLES, self.name, sum(filter(None, facts.lost)))

    def _why_cut_short(self, end: End | None) -> str:
        if end is None:
            return self._entry.problem or "the agent was killed, or its card was restarted"
        if end.cut_short or not self._terms.configured:
            return end.cut_short
        return f"the session was ended by {end.stopped_by or 'the end of its processes'}"

    def _tidy(self, records: list[Record]) -> None:
        shutil.rmtree(self._folder / "index", ignore_errors=True)
        (self._folder / "raw").unlink(missing_ok=True)
        identities = {KALLSYMS, *(record.mapping.identity for record in records)}
        needed = set(map(name_for, identities))
        for path in self._files.folder.glob("*"):
            if path.name not in needed:
                path.unlink()


def _lost(carry: Carry, header: Header, records: list[Record], is_last: bool) -> list[int | None]:
    """Returns each event's losses since the last window, where Linux counts them.

    A loss belongs to the window in which the agent counts it, so there is none before the first
    count. Only the last window can tell that no count came.
    """
    totals = next((list(r.losses.samples) for r in reversed(records) if r.HasField("losses")), [])
    if not (totals or is_last):
        formats = (Attributes.parse(event.attributes).read_format for event in header.events)
        totals = [0 for read_format in formats if read_format & FORMAT_LOST]
    before, carry.lost = carry.lost, totals
    return [
        max(totals[n] - sum(before[n : n + 1]), 0) % 2**62 if n < len(totals) else None
        for n in range(len(header.events))
    ]


def _counted(carry: Carry, header: Header, records: list[Record], end_ns: int) -> list[int | None]:
    """Returns what each event counted in the window. With --all, that would include idle time."""
    size = len(header.events)
    readings = [r.counts for r in records if r.HasField("counts") and len(r.counts.sampled) == size]
    if header.target == Header.ALL or not readings:
        return [None if header.target == Header.ALL else 0] * size
    times = [header.start_ns, *(counts.time_ns for counts in readings)]
    totals = [
        round(np.interp(end_ns, times, [0, *(c.sampled[n].value % 2**62 for c in readings)]))
        for n in range(size)
    ]
    before, carry.counted = carry.counted or [0] * size, totals
    return [now - earlier for now, earlier in zip(totals, before, strict=True)]


def _unsampled(
    index: Index, facts: Facts, carry: Carry, ended: list[unsampled.Ended], end_ns: int
) -> list[Unsampled]:
    rows: list[Unsampled] = []
    for event, counted, lost in zip(index.summary.events, facts.counted, facts.lost, strict=False):
        if counted is not None and (event.is_time or event.is_cycles) and not event.is_gpu:
            balance = carry.balances.setdefault(event.name, unsampled.Balance())
            rows += unsampled.rows(event, counted, lost or 0, balance, ended, end_ns)
    return rows


def _failure(end: End) -> str:
    return failure_of(end.signal, end.exit_code, bool(end.stopped_by))


def _notes(index: Index, kept: Shortened, records: list[Record]) -> list[str]:
    summary = index.summary
    kinds = (*_TRACE_LOSSES, *(["unfinished_graphs"] if kept.has_ended_gpu_log else []))
    kept.trace_losses.update({kind: summary.trace_losses.get(kind, 0) for kind in kinds})
    summary.trace_losses = dict(kept.trace_losses)
    summary.lost_side_band = max((record.losses.side_band for record in records), default=0)
    return [*(note for _, note in other_losses(summary)), *summary.notes]
