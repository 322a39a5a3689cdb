"""Keeps the trials' buffers on the device, and gives each launch fresh contents."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from cardprof.agent.trials.device import Device, Memory
from cardprof.proto.trials_pb2 import Buffer

GUARD = b"\xa5" * 4096  # It follows each buffer, where a write past the end shows.
_MOST_IDLE_BYTES = 1 << 30


@dataclass(eq=False)
class Held:
    """One buffer on the device."""

    initial: bytes  # With the guard.
    memory: Memory
    is_changed: bool = False
    original: Memory | None = None  # A copy on the device, for a buffer that kernels write.

    @property
    def size(self) -> int:
        return len(self.initial) - len(GUARD)


class InFile(NamedTuple):
    """The start of a file, or zeros if it has no name. Two that are equal need not be read."""

    file: str
    size: int


Content = bytearray | InFile


def size_of(content: Content) -> int:
    return content.size if isinstance(content, InFile) else len(content)


def loaded(content: Content) -> bytearray:
    if not isinstance(content, InFile):
        return content
    data = bytearray(content.size)
    if content.file:
        with open(content.file, "rb") as file:
            file.readinto(data)
    return data


class Buffers:
    """Trials share the buffers that have the same name and content."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._held: dict[tuple[object, str, int], Held] = {}

    def fresh(self, wanted: Sequence[tuple[str, Buffer]]) -> list[Held]:
        """Returns these named buffers, with their initial contents."""
        keys = [(buffer.alias or name, buffer.file, buffer.bytes) for name, buffer in wanted]
        if not self._held.keys() >= set(keys):
            self._make_room(keys)
        for key in keys:
            if key not in self._held:
                initial = b"".join([loaded(InFile(*key[1:])), GUARD])
                self._held[key] = Held(initial, self._device.allocate(len(initial)))
                self._device.write(self._held[key].memory, initial)
            elif self._held[key].is_changed:
                self._restore(self._held[key])
        return [self._held[key] for key in keys]

    def _restore(self, held: Held) -> None:
        if held.original is None:
            held.original = self._device.allocate(len(held.initial))
            self._device.write(held.original, held.initial)
        self._device.copy(held.memory, held.original, len(held.initial))
        held.is_changed = False

    def _make_room(self, needed: Collection[tuple[object, str, int]]) -> None:
        idle = [key for key in self._held if key not in needed]
        if sum(key[2] for key in idle) > min(_MOST_IDLE_BYTES, self._device.memory_bytes // 8):
            for held in map(self._held.pop, idle):
                for memory in filter(None, (held.memory, held.original)):
                    self._device.free(memory)
