"""What is kept whole of one shim's log: its texts, its stacks and its rare events."""

import hashlib
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cardprof.common.elf_identity import HASH_PREFIX
from cardprof.common.text import text
from cardprof.proto.raw_pb2 import Trace
from cardprof.results.trace import records
from cardprof.results.trace.arrays import Array
from cardprof.results.trace.records import EVENT, FRAME, STACK, TEXT_PART, StackEnd
from cardprof.symbols.search.store import ResultFiles

LOST_NAME, NO_NAME = "[name lost]", "[unnamed]"
_NO_TEXT = (1 << 32) - 1
_ITEM_BYTES = {
    Trace.EVENTS: EVENT.itemsize,
    Trace.COMMANDS: records.COMMAND.itemsize,
    Trace.SAMPLES: records.SAMPLES.itemsize,
}
_NUMEROUS = bytes(records.NUMEROUS_KINDS)
_MAX_UNFINISHED_BYTES = 4 * records.MAX_TEXT_BYTES
_MAX_QUOTED_BYTES = 65536


class LoggedStack(NamedTuple):
    id: int
    name: int  # Of the call.
    time_ns: int
    end: int
    frames: Array  # Outermost first.


class Log:
    """`prefix` begins the paths of the files that it needs while the index is being built."""

    def __init__(self, prefix: Path, files: ResultFiles) -> None:
        self.prefix, self._files = prefix, files
        self.totals = Trace()
        self.seen_ns = 0
        self.first_tid: int | None = None  # Of the thread that wrote the first event.
        self.tids: dict[int, int] = {}  # The card's numbers, where the process's own differ.
        self.tally: Counter[str] = Counter()  # What went wrong, by kind.
        self.stacks: dict[int, LoggedStack] = {}  # By their first numbers.
        self._first_alike: dict[int, int] = {}
        self._firsts: dict[tuple[int, int, bytes], int] = {}
        self.came_late = False  # Whether something has arrived after it was asked for in vain.
        self._missed: set[tuple[int, int]] = set()  # The lanes and numbers that were.
        self._rare: list[tuple[int, Array]] = []
        self._texts: dict[int, bytes | str] = {}  # A long one is a file, given by its identity.
        self._unfinished: dict[int, bytearray] = {}
        self._unfinished_bytes = 0

    def add(self, part: Trace) -> None:
        """Takes from a part all that is not for a slice."""
        self.seen_ns = max(self.seen_ns, part.seen_ns % (1 << 62))
        if not (data := part.data):
            self.totals.CopyFrom(part)
            self.tids.update(part.tids)
        elif part.lane == Trace.TEXTS:
            self._add_texts(data)
        elif part.lane == Trace.STACKS:
            self._add_stacks(data)
        elif part.lane in _ITEM_BYTES:
            rest = len(data) % _ITEM_BYTES[part.lane]
            self.tally["damaged"] += rest > 0
            if part.lane == Trace.EVENTS:
                self._add_events(part.tid, data[: len(data) - rest])
            elif part.lane == Trace.SAMPLES:
                with self.prefix.with_suffix(".samples").open("ab") as file:
                    file.write(data[: len(data) - rest])

    @property
    def has_rare_events(self) -> bool:
        return bool(self._rare)

    def take_rare_events(self) -> tuple[Array, Array]:
        """Returns those that have arrived since the last call, and the thread that wrote each."""
        rare, self._rare = self._rare, []
        return records.of_threads(rare, EVENT)

    def take_samples(self) -> Array:
        """Returns all that a GPU has sampled."""
        if not (path := self.prefix.with_suffix(".samples")).exists():
            return np.empty(0, records.SAMPLES)
        samples = np.fromfile(path, records.SAMPLES)
        path.unlink()
        return samples

    def first_alike(self, number: int) -> int:
        """Returns the first number of a stack, which each thread logs under one of its own."""
        if number not in self._first_alike:
            self._missed.add((Trace.STACKS, number))
        return self._first_alike.get(number, number)

    def name_of_stack(self, number: int) -> int:
        """Returns the number of the text that names a stack's call."""
        stack = self.stacks.get(self.first_alike(number))
        return stack.name if stack else _NO_TEXT

    def _add_events(self, tid: int, data: bytes) -> None:
        self.first_tid = tid if self.first_tid is None else self.first_tid
        if data[:: EVENT.itemsize].translate(None, _NUMEROUS):  # The kind is the first byte.
            events = np.frombuffer(data, EVENT)
            self._rare.append((tid, events[~records.is_numerous(events)]))

    def _add_stacks(self, data: bytes) -> None:
        at = 0
        while at + STACK.size <= len(data):
            number, name, time_ns, count, end = STACK.unpack_from(data, at)
            following = at + STACK.size + count * FRAME.itemsize
            if not number or following > len(data) or end > max(StackEnd):
                break
            content = data[at + STACK.size : following]
            first = self._first_alike[number] = self._firsts.setdefault(
                (name, end, content), number
            )
            if first == number:
                frames = np.frombuffer(content, FRAME)[::-1]
                self.stacks[number] = LoggedStack(number, name, time_ns, end, frames)
            self.came_late |= (Trace.STACKS, number) in self._missed
            at = following
        self.tally["damaged"] += at < len(data)

    def _add_texts(self, data: bytes) -> None:
        at = 0
        while at + TEXT_PART.size <= len(data):
            number, total, offset, size = TEXT_PART.unpack_from(data, at)
            piece = data[at + TEXT_PART.size : at + TEXT_PART.size + size]
            if (
                not number
                or len(piece) < size
                or not offset + size <= total <= records.MAX_TEXT_BYTES
            ):
                break
            at += TEXT_PART.size + size
            whole = self._unfinished.pop(number, bytearray())
            self._unfinished_bytes -= len(whole)
            if offset != len(whole) or self._unfinished_bytes > _MAX_UNFINISHED_BYTES:
                self.tally["damaged"] += 1
                continue
            whole += piece
            if len(whole) < total:
                self._unfinished[number] = whole
                self._unfinished_bytes += len(whole)
            else:
                is_long = total > records.MAX_NAME_BYTES
                self._texts[number] = self._keep(bytes(whole)) if is_long else bytes(whole)
                self.came_late |= (Trace.TEXTS, number) in self._missed
        self.tally["damaged"] += at < len(data)

    def content(self, number: int) -> bytes | None:
        """Returns a text, or only the start of a long one. None if it was lost."""
        if isinstance(content := self._kept(number), str):
            with self._files.path(content).open("rb") as file:
                return file.read(_MAX_QUOTED_BYTES)
        return content

    def text(self, number: int, default: str = "") -> str:
        content = self.content(number)
        return text(content) if content is not None else LOST_NAME if number else default

    def file(self, number: int) -> str:
        """Keeps the text in the result. Returns its identity, which is empty if it was lost."""
        content = self._kept(number)
        return self._keep(content) if isinstance(content, bytes) else content or ""

    def _kept(self, number: int) -> bytes | str | None:
        if number not in self._texts:
            self._missed.add((Trace.TEXTS, number))
        return self._texts.get(number)

    def _keep(self, content: bytes) -> str:
        identity = HASH_PREFIX + hashlib.sha256(content).hexdigest()
        if not self._files.path(identity).exists():
            self._files.write(identity, 0, content)
        return identity
