"""Writes the answer to a query as an ordinary result, which has a card for each of the store's."""

import os
import secrets
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import compute

from cardprof.common import chunks
from cardprof.common.labels import LABEL_KEYS
from cardprof.host.search_settings import SearchSettings
from cardprof.proto.raw_pb2 import Chunk, End, Header, Losses, Note, Record, Records, Sums
from cardprof.results import names
from cardprof.results.folder import FORMAT, CardEntry, Manifest, ResultFolder
from cardprof.results.found.folder import FoundFolder
from cardprof.results.index import summed
from cardprof.results.index.index import Index
from cardprof.results.index.indexer import Indexer
from cardprof.results.names import Lines, Names
from cardprof.results.raw import RawWriter
from cardprof.results.result import search_of
from cardprof.results.trace import device_time
from cardprof.results.trace.arrays import Array, compact, groups
from cardprof.store import frames, notes
from cardprof.store.place import StoreError, distrusting_rows
from cardprof.store.query import THREAD_KEYS, Answer, OfCard
from cardprof.symbols.model import CUT_STACK, Explanation, Function

_SOURCE = "the store"
_LIST_BYTES, _LIST_MESSAGES = 8 << 20, 1000  # In one record.
_MOST_WORKERS = 4  # With more, they would only wait for the GIL.


def write(
    answer: Answer,
    output: Path,
    search: SearchSettings,
    cache: Path,
    progress: Callable[[str], None],
) -> None:
    with distrusting_rows(_SOURCE):
        created = datetime.fromtimestamp(answer.start_ms / 1000, UTC)
        entries = [CardEntry(name, notes.why_empty(card)) for name, card in answer.cards.items()]
    folder = ResultFolder(output, Manifest(FORMAT, secrets.token_hex(8), entries, created))
    folder.manifest.search = search
    with ResultFolder.claimed(output):
        _Writer(answer, folder, cache).write_all(progress)
        folder.save()


def _numbered(column: Any) -> tuple[Array, list[Any]]:
    """Returns a number for each of a column's values, and the value of each number."""
    encoded = compute.dictionary_encode(column.combine_chunks(), null_encoding="encode")
    return encoded.indices.to_numpy(), encoded.dictionary.to_pylist()


def _compacted(numbers: Array, bound: int) -> tuple[Array, Array]:
    """Returns what `compact` does, with the places in the 32 bits that a result stores."""
    distinct, places = compact(numbers, bound)
    return distinct, places.astype("<u4", copy=False)


class _Code:
    """The stacks, locations and names of a whole answer. Location 0 is the mark of a cut."""

    def __init__(self, answer: Answer) -> None:
        self.functions = {Function(CUT_STACK, CUT_STACK): 0}
        self.explanations: dict[Explanation, int] = {}
        self.chains: dict[frames.Chain, int] = {(): 0}
        modules: dict[bytes, int] = {}
        numbers, known, of_frame = {(-1, 0): 0}, [(0, 0)], []
        for row in answer.frames.to_pylist():
            place = (-1, 0)
            if row["module"] != CUT_STACK:
                place = modules.setdefault(row["code"], len(modules)), row["offset"] % 2**64
            if place not in numbers:
                numbers[place] = len(numbers)
                known.append((self._function(row), self._chain(row)))
            of_frame.append(numbers[place])
        self.modules = list(map(Sums.Module.FromString, modules))
        self.locations = np.array([(0, 0), *list(numbers)[1:]], summed.LOCATION)
        self.function_of, self.chain_of = np.array(known, np.uint32).T
        hashes, self.bounds = frames.listed(answer.stacks)
        places = compute.index_in(hashes, answer.frames["frame_hash"]).to_numpy()
        self.frames = np.array(of_frame, np.uint32)[places]
        # In the order of their frames, stacks compress well and go quickly into a tree.
        paths = pa.LargeBinaryArray.from_buffers(
            pa.large_binary(),
            len(answer.stacks),
            [None, pa.py_buffer(self.bounds * 4), pa.py_buffer(self.frames)],
        )
        self._in_order = compute.sort_indices(paths).to_numpy()
        ordered = answer.stacks["stack_hash"].take(self._in_order)
        self.stack_of_row = compute.index_in(answer.sums["stack_hash"], ordered).to_numpy()

    def _function(self, row: frames.Row) -> int:
        number = -1
        if row["reason"]:
            why = Explanation(row["module"], row["reason"], row["fix"] or "")
            number = self.explanations.setdefault(why, len(self.explanations))
        return self.functions.setdefault(frames.function_of(row, number), len(self.functions))

    def _chain(self, row: frames.Row) -> int:
        return self.chains.setdefault(frames.chain_of(row), len(self.chains))

    def of_stacks(self, stacks: Array) -> tuple[Array, Array, Array]:
        """Returns these stacks' locations, their depths, and their frames as places in those."""
        stacks = self._in_order[stacks].astype(np.int64)
        depths = self.bounds[stacks + 1] - self.bounds[stacks]
        shifts = np.repeat(self.bounds[stacks] - (np.cumsum(depths) - depths), depths)
        chosen = np.append(np.uint32(0), self.frames[shifts + np.arange(len(shifts))])
        locations, places = _compacted(chosen, len(self.locations))
        return locations, depths.astype("<u4"), places[1:]

    def overlays(self, stamp: str, locations: Array) -> tuple[Names, Lines]:
        functions, numbers = _compacted(self.function_of[locations], len(self.functions))
        chains, chain_numbers = _compacted(self.chain_of[locations], len(self.chains))
        every, all_chains = list(self.functions), list(self.chains)
        used = [every[number] for number in functions.tolist()]
        return (
            Names(stamp, used, numbers.tobytes(), list(self.explanations), []),
            Lines(stamp, [all_chains[n] for n in chains.tolist()], chain_numbers.tobytes(), {}),
        )


class _Writer:
    @distrusting_rows(_SOURCE)
    def __init__(self, answer: Answer, folder: ResultFolder, cache: Path) -> None:
        self._answer, self._folder, self._cache = answer, folder, cache
        self._rows_of: dict[str, Array] = {}
        if answer.sums is not None:
            self._code = _Code(answer)
            numbers, cards = _numbered(answer.sums["card"])
            self._rows_of = {cards[numbers[rows[0]]]: rows for rows in groups(numbers)}
            self._keys = {key: _numbered(answer.sums[key]) for key in ("event", *THREAD_KEYS)}
            amounts = ("start_ms", "samples", "period", "squares")
            self._columns = {name: answer.sums[name].to_numpy() for name in amounts}

    def write_all(self, progress: Callable[[str], None]) -> None:
        cards, manifest = self._answer.cards, self._folder.manifest
        with ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), _MOST_WORKERS)) as pool:
            for number, counts in enumerate(pool.map(self._write_card, range(len(cards)), cards)):
                progress(f"writing card {number + 1:,} of {len(cards):,}")
                manifest.samples += counts[0]
                manifest.unnamed_samples += counts[1]

    def _write_card(self, number: int, name: str) -> tuple[int, int]:
        """Returns how many samples it has, and how many of them have no name."""
        raw, locations = self._folder.raw(number), None
        with closing(RawWriter(raw)) as writer:
            if (card := self._answer.cards[name]).sessions:
                locations = self._write_raw(writer, card, self._rows_of.get(name))
        with search_of(self._folder, number, self._cache) as search:
            index = Indexer.rebuild(raw, self._folder.index(number), search)
        with index:
            unnamed = 0 if locations is None else self._name(index, locations, number)
            return index.summary.samples, unnamed

    def _name(self, index: Index, locations: Array, number: int) -> int:
        found, lines = self._code.overlays(index.summary.stamp, locations)
        if len(index.locations) != len(locations):
            raise StoreError(f"the stacks of {_SOURCE} do not fit its samples")
        names.adopt(index, found, lines, FoundFolder(self._folder.found(number)))
        return found.unnamed_samples(index)

    @distrusting_rows(_SOURCE)
    def _write_raw(self, writer: RawWriter, card: OfCard, rows: Array | None) -> Array | None:
        """Returns the locations that the card has, if it has samples."""

        def add(*records: Record) -> None:
            writer.add(chunks.pack(Chunk.RECORDS, Records(records=records).SerializeToString()))

        header, locations = _header(card, self._answer.start_ms), None
        windows = notes.windows_of(card, header, self._answer.query)
        add(Record(header=header), Record(sums=Sums(windows=windows)))
        events = [event.name for event in header.events]
        if rows is not None:
            summed_rows, threads, stacks = self._rows(rows, events)
            locations, depths, places = self._code.of_stacks(stacks)
            listed = self._code.locations[locations[1:]]
            modules, listed["module"] = _compacted(listed["module"], len(self._code.modules))
            messages = {"modules": [self._code.modules[n] for n in modules], "threads": threads}
            lists = {"locations": listed, "depths": depths, "frames": places, "rows": summed_rows}
            for sums in _in_pieces(messages, lists):
                add(Record(sums=sums))
        texts = notes.of_card(card, header, self._answer.has_times)
        losses = Losses()
        if all(row["is_lost_known"] for row in card.sessions if row["event"] in events):
            losses.samples.extend(notes.total(card, event, "lost_at_least") for event in events)
        end = End(time_ns=max(row["end_ms"] for row in card.sessions) * 10**6)
        add(*(Record(note=Note(text=t)) for t in texts), Record(losses=losses), Record(end=end))
        return locations

    def _rows(self, rows: Array, events: list[str]) -> tuple[Array, list[Sums.Thread], Array]:
        """Returns a card's rows, its threads and its stacks. No engine's order shows in them."""
        made = np.empty(len(rows), summed.ROW)
        starts_ms = self._columns["start_ms"][rows]
        made["time"] = (starts_ms if self._answer.has_times else starts_ms.min()) * 10**6
        for name, column in (("period", "period"), ("squares", "squares"), ("count", "samples")):
            made[name] = self._columns[column][rows]
        numbers, values = self._keys["event"]
        places = {name: n for n, name in enumerate(events)}
        places[device_time.EVENT] = summed.DEVICE_TIME
        made["event"] = np.array([places.get(name, len(events)) for name in values])[numbers[rows]]
        stacks, made["stack"] = np.unique(self._code.stack_of_row[rows], return_inverse=True)
        threads, made["thread"] = self._threads(rows)
        order = np.lexsort([made[name] for name in ("stack", "thread", "event", "time")])
        return made[order], threads, stacks

    def _threads(self, rows: Array) -> tuple[list[Sums.Thread], Array]:
        places = np.zeros(len(rows), np.int64)
        for key in THREAD_KEYS:
            numbers, values = self._keys[key]
            if len(values) > 1 or key == THREAD_KEYS[0]:
                joined = places * len(values) + numbers[rows]
                _, firsts, places = np.unique(joined, return_index=True, return_inverse=True)
        threads = []
        for row in rows[firsts].tolist():
            of = {key: values[numbers[row]] for key, (numbers, values) in self._keys.items()}
            labels = {key: str(of[key]) for key in LABEL_KEYS if of[key] is not None}
            ids = {"pid": of["pid"], "tid": of["tid"], "process": of["process"]}
            threads.append(Sums.Thread(**ids, name=of["thread"], labels=labels))
        order = sorted(
            range(len(threads)), key=lambda n: threads[n].SerializeToString(deterministic=True)
        )
        return [threads[n] for n in order], np.argsort(order)[places]


def _header(card: OfCard, start_ms: int) -> Header:
    """Returns the newest session's header, with the events of them all."""
    headers = [Header.FromString(each) for each in {row["header"]: 0 for row in card.sessions}]
    events = {event.name: event for header in headers for event in header.events}
    header = Header.FromString(card.sessions[-1]["header"])
    header.ClearField("events")
    header.events.extend(events.values())
    if any(other.command != header.command for other in headers):
        header.ClearField("command")
    header.target, header.start_ns = Header.STORE, start_ms * 10**6
    return header


def _in_pieces(messages: dict[str, list[Any]], lists: dict[str, Array]) -> Iterator[Sums]:
    for name, listed in messages.items():
        for first in range(0, len(listed), _LIST_MESSAGES):
            yield Sums(**{name: listed[first : first + _LIST_MESSAGES]})  # type: ignore[arg-type]
    for name, array in lists.items():
        data = array.tobytes()
        for first in range(0, len(data), _LIST_BYTES):
            yield Sums(**{name: data[first : first + _LIST_BYTES]})  # type: ignore[arg-type]
