"""What every reader of announcements produces."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from cardprof.symbols.model import CodeLoad

MAX_RECORD_BYTES = 512 << 20
UNKNOWN_NS = 1 << 62  # As when bytes were seen: only after the session.


class Window(NamedTuple):
    """Some bytes were written after the first time and before the second."""

    after_ns: int
    seen_ns: int


@dataclass
class Loaded:
    time_ns: int
    start: int
    load: CodeLoad


@dataclass
class Unloaded:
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


Event = Loaded | Unloaded | Appeared


@dataclass(frozen=True)
class Setting:
    """What a reader may need to know of the recording."""

    keep_object: Callable[[bytes], str]  # Stores an ELF object, and returns its identity.
    # A timestamp, and whether it is the CPU's counter, as the samples' time. None if it cannot be.
    sample_time_ns: Callable[[int, bool, Window], int | None]


class Reader(Protocol):
    """Raises DamagedFile where a stream stops making sense. What came before stands."""

    remark: str  # Something that may explain unnamed samples.

    def feed(self, data: bytes, window: Window) -> Iterator[Event]: ...

    def finish(self, window: Window) -> Iterator[Event]: ...
