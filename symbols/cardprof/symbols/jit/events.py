"""What every reader of announcements produces."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from cardprof.symbols.model import CodeLoad

MAX_RECORD_BYTES = 512 << 20
UNKNOWN_NS = 1 << 62  # The `seen_ns` of bytes that were first seen after the session.


class Window(NamedTuple):
    """Some bytes were written after the first time and before the second."""

    after_ns: int
    seen_ns: int


@dataclass
class Loaded:
    """Code was placed at `start`."""

    time_ns: int
    start: int
    load: CodeLoad


@dataclass
class Unloaded:
    """The code in this range was freed or moved away."""

    time_ns: int
    start: int
    size: int


@dataclass
class Appeared:
    """A load whose time is known only roughly."""

    window: Window
    start: int
    load: CodeLoad
    may_be_delayed: bool  # Whether the code can have run long before it was announced.


@dataclass
class KernelRun:
    """Between these times, the code that nothing else names was that of one kernel."""

    start_ns: int
    end_ns: int
    load: CodeLoad


Event = Loaded | Unloaded | Appeared | KernelRun


@dataclass(frozen=True)
class ReaderContext:
    """What a reader may need to know of the recording."""

    keep_object: Callable[[bytes], str]  # Stores an ELF object, and returns its identity.
    # Converts a timestamp to the samples' clock, or gives None if it cannot. The flag says whether
    # the timestamp is a value of the CPU's counter.
    sample_time_ns: Callable[[int, bool, Window], int | None]


class Reader(Protocol):
    """Turns one stream into events.

    It raises DamagedFile where the stream stops making sense. The events before that stand.
    """

    note: str  # Something that may explain unnamed samples.

    def feed(self, data: bytes, window: Window) -> Iterator[Event]: ...

    def finish(self, window: Window) -> Iterator[Event]: ...
