"""Feeds each stream of announcements to its reader, and the code that it names to the replay."""

import hashlib
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from cardprof.common.chunks import PART_BYTES
from cardprof.common.elf_identity import HASH_PREFIX
from cardprof.common.errors import DamagedFile
from cardprof.common.text import text
from cardprof.proto.raw_pb2 import Announcement, Clocks
from cardprof.results.decode.replay import Replay
from cardprof.symbols.jit.code_store import CodeStore
from cardprof.symbols.jit.collector import CollectorReader
from cardprof.symbols.jit.events import (
    UNKNOWN_NS,
    Event,
    Loaded,
    Reader,
    ReaderContext,
    Unloaded,
    Window,
)
from cardprof.symbols.jit.gdb import GdbReader
from cardprof.symbols.jit.jitdump import JitdumpReader
from cardprof.symbols.jit.perf_map import PerfMapReader
from cardprof.symbols.jit.saved import SavedFile
from cardprof.symbols.model import ProcessFacts
from cardprof.symbols.search.store import ResultFiles

_READERS: dict[int, tuple[Callable[[ReaderContext], Reader], str]] = {
    Announcement.COLLECTOR: (CollectorReader, "the collector's log"),
    Announcement.JITDUMP: (JitdumpReader, "the jitdump"),
    Announcement.PERF_MAP: (PerfMapReader, "the perf map"),
    Announcement.GDB: (GdbReader, "GDB's JIT interface"),
}
_ANY_TIME = Window(0, UNKNOWN_NS)
_CLOCK_SLACK_NS = 5_000_000


@dataclass
class _Stream:
    """One process's announcements of one kind, such as its jitdump."""

    reader: Reader
    label: str
    pid: int
    window: Window
    problem: str = ""
    is_broken: bool = False
    latest_ns: int = 0  # Of its loads with exact times.


class Announcements:
    def __init__(self, replay: Replay, result_files: ResultFiles) -> None:
        self.clocks: list[Clocks] = []  # The first and the latest.
        self.foreign_clock = False
        self.end_ns = 0
        self._replay, self._result_files = replay, result_files
        self._code_store = CodeStore(result_files)
        self._streams: dict[object, _Stream] = {}
        self._behind: dict[int, _Stream] = {}  # Their writers may have buffered more.

    def add_clocks(self, clocks: Clocks) -> None:
        """Takes a reading of the card's clocks. It keeps a copy, which lets the chunk be freed."""
        self.clocks[1:] = [Clocks.FromString(clocks.SerializeToString())]

    def add(self, announcement: Announcement) -> None:
        """Takes the next bytes of a recorded stream. A kind that is unknown here is skipped."""
        if announcement.way not in _READERS:
            return
        window = Window(announcement.after_ns, announcement.seen_ns)
        key, shift_ns = announcement.stream, announcement.clock_shift_ns
        stream = self._stream(key, announcement.way, announcement.pid, window, shift_ns)
        stream.window, stream.problem = window, announcement.problem or stream.problem
        self._read(stream, lambda: stream.reader.feed(announcement.data, window))
        self._code_store.flush()  # Unwinding reads the code.
        if isinstance(stream.reader, JitdumpReader) and stream.reader.is_behind:
            self._behind[key] = stream
        else:
            self._behind.pop(key, None)

    @property
    def complete_ns(self) -> int:
        """The time from which loads may still be on their way, whatever the watermarks say."""
        return min((stream.latest_ns for stream in self._behind.values()), default=UNKNOWN_NS)

    def add_saved(self, saved: SavedFile) -> None:
        """Takes a whole dump, map or object that was found in a search directory."""
        pid = self._replay.pid_of_dump.get(os.path.basename(saved.path), saved.pid)
        stream = self._stream(saved.path, saved.way, pid, _ANY_TIME)
        stream.label = text(saved.path)

        def events() -> Iterator[Event]:
            with open(saved.path, "rb") as file:
                if saved.way == Announcement.GDB:
                    yield from stream.reader.feed(saved.size.to_bytes(8, "little"), _ANY_TIME)
                while data := file.read(PART_BYTES):
                    yield from stream.reader.feed(data, _ANY_TIME)

        self._read(stream, events)

    def finish(self) -> list[str]:
        """Ends every stream. Returns a note for each thing that went wrong."""
        notes = []
        for stream in self._streams.values():
            self._read(stream, partial(stream.reader.finish, stream.window))
            for problem in filter(None, (stream.problem, stream.reader.note)):
                self._facts(stream).problems.append(f"{stream.label}: {problem}")
                notes.append(f"Process {stream.pid}, {stream.label}: {problem}.")
        self._streams.clear()
        self._code_store.flush()
        return notes

    def _stream(
        self, key: object, way: int, pid: int, window: Window, shift_ns: int = 0
    ) -> _Stream:
        """Returns the stream with that key, and starts it if it is new."""
        if key not in self._streams:
            make, label = _READERS[way]
            context = ReaderContext(self._keep, partial(self._sample_time_ns, pid, shift_ns))
            self._streams[key] = _Stream(make(context), label, pid, window)
        return self._streams[key]

    def _facts(self, stream: _Stream) -> ProcessFacts:
        return self._replay.facts(stream.pid, stream.window.after_ns or stream.window.seen_ns)

    def _read(self, stream: _Stream, events: Callable[[], Iterator[Event]]) -> None:
        """Replays what the reader yields. Damage ends the stream, and what came before stands."""
        if stream.is_broken:
            return
        facts = self._facts(stream)
        try:
            for event in events():
                self._replay.add_code(stream.pid, event)
                if not isinstance(event, Unloaded):
                    facts.ways.add(event.load.way)
                    self._code_store.put(event.load)
                if isinstance(event, Loaded):
                    stream.latest_ns = event.time_ns
        except (DamagedFile, PermissionError, FileNotFoundError) as error:
            stream.is_broken, stream.problem = True, getattr(error, "strerror", None) or str(error)

    def _keep(self, image: bytes) -> str:
        """Stores an announced ELF object, and returns its identity."""
        identity = HASH_PREFIX + hashlib.sha256(image).hexdigest()
        if not self._result_files.path(identity).exists():
            self._result_files.write(identity, 0, image)
        return identity

    def _sample_time_ns(
        self, pid: int, shift_ns: int, stamp: int, is_counter: bool, window: Window
    ) -> int | None:
        """Returns a dump's timestamp on the samples' clock, or None if that cannot be known.

        A dump does not say which clock it uses, but only one clock puts the timestamp within the
        life of its process.
        """
        if self.foreign_clock:
            return None
        born_ns = self._replay.history.image_at(pid, window.after_ns or window.seen_ns).start_ns
        after_session_ns = self.end_ns + 10**9 if self.end_ns else 1 << 63
        latest_ns = min(window.seen_ns, after_session_ns) + _CLOCK_SLACK_NS
        for time_ns in self._possible_times(stamp, is_counter, shift_ns):
            if max(born_ns - _CLOCK_SLACK_NS, 1) <= time_ns <= latest_ns:
                return max(time_ns, born_ns)
        return None

    def _possible_times(self, stamp: int, is_counter: bool, shift_ns: int) -> Iterator[int]:
        """Yields what a timestamp would be on the samples' clock, for each clock that it may use.

        Those are the samples' clock itself, the CPU's counter, and the date in ns or in µs.
        """
        if not is_counter:
            yield stamp - shift_ns
        if self.clocks:
            first, last = self.clocks[0], self.clocks[-1]
            if last.counter > first.counter:
                rate = (last.monotonic_ns - first.monotonic_ns) / (last.counter - first.counter)
                yield last.monotonic_ns + int((stamp - last.counter) * rate)
            yield from (stamp * scale - last.realtime_ns + last.monotonic_ns for scale in (1, 1000))
