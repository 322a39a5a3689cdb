"""What turns one log's own numbers and times into the card's."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from cardprof.results.trace.arrays import Array, translated
from cardprof.results.trace.log import Log
from cardprof.results.trace.tables import Shape

T = TypeVar("T", bound=Hashable)


def numbered(name: str, count: int) -> str:
    """Returns the label of a device that is the `count`th of its name."""
    return f"{name} #{count}" if count > 1 else name


class Numbering(Generic[T]):
    """Gives each distinct value the next number."""

    def __init__(self, *first: T) -> None:
        self.values = list(first)
        self._numbers = {value: number for number, value in enumerate(first)}

    def __call__(self, value: T) -> int:
        if value not in self._numbers:
            self._numbers[value] = len(self.values)
            self.values.append(value)
        return self._numbers[value]


@dataclass
class Numberings:
    text: Numbering[str] = field(default_factory=lambda: Numbering(""))
    shape: Numbering[Shape] = field(default_factory=lambda: Numbering(Shape()))
    metadata: Numbering[tuple[tuple[str, str], ...]] = field(default_factory=lambda: Numbering(()))
    queue: Numbering[tuple[int, int]] = field(default_factory=Numbering)
    # A stack is known by its stream and its number there. The first is that of a call without one.
    stack: Numbering[tuple[int, int]] = field(default_factory=lambda: Numbering((-1, 0)))
    gpus: dict[str, tuple[str, str]] = field(default_factory=dict)  # By UUID: name and label.

    def gpu(self, name: str, uuid: str) -> str:
        """Returns a GPU's label, which is the same in every log."""
        if uuid not in self.gpus:
            count = 1 + sum(name == other for other, _ in self.gpus.values())
            self.gpus[uuid] = name, numbered(name, count)
        return self.gpus[uuid][1]


@dataclass
class Context:
    """One log, and what is known of the recording. The times are renewed for each slice."""

    stream: int
    log: Log
    number: Numberings
    thread: Callable[[int], int]  # From a tid.
    start_ns: int = 0  # The recording's, on the card's clock.
    end_ns: int = 0  # The process's, since that start.
    off: list[tuple[int, int]] = field(default_factory=list)  # When nothing was traced.
    earliest_ns: int = 0  # No record can be older than this time of the card's.

    def texts(self, numbers: Array, default: str = "") -> Array:
        return translated(numbers, lambda n: self.number.text(self.log.text(n, default)))

    def threads(self, tids: Array) -> Array:
        return translated(tids, self.thread)

    def stacks(self, numbers: Array) -> Array:
        return translated(
            numbers, lambda n: self.number.stack((self.stream, self.log.first_alike(n)))
        )

    def is_plausible(self, monotonic_ns: Array) -> Array:
        return (monotonic_ns >= self.earliest_ns) & (monotonic_ns <= self.log.seen_ns)
