"""An address space's past, for addresses that are looked up after the samples were decoded."""

from collections.abc import Callable
from typing import NamedTuple

from cardprof.results.decode.address_space import AddressSpace, Owner
from cardprof.results.decode.intervals import END_OF_MEMORY, Intervals
from cardprof.symbols.model import Kind, Module

Change = Callable[[AddressSpace, int, int, int, Owner], None]
_NO_OWNER = Owner(Module(Kind.UNMAPPED))


class Changed(NamedTuple):
    """One change to the addresses from `start` until before `end`."""

    time_ns: int
    start: int
    end: int
    owner: Owner
    change: Change


class Past:
    """One address space as it was at some time, and its changes since then."""

    def __init__(self, space: AddressSpace, saved: Intervals[Owner]) -> None:
        self.changes: list[Changed] = []
        self._first, self._saved = _copy_of(space), saved
        self._space = self._first

    def rewind(self) -> list[Changed]:
        """Goes back to the beginning, and returns the changes to apply, in order of time."""
        self._space = _copy_of(self._first)
        return sorted(self.changes, key=lambda changed: changed.time_ns)

    def apply(self, changed: Changed) -> None:
        changed.change(self._space, changed.time_ns, changed.start, changed.end, changed.owner)

    def place(self, address: int) -> tuple[Module, int]:
        """Returns the module and offset of an address, after the changes that were applied."""
        module, bias = self._space.owner_at(address, self._saved)[2] or _NO_OWNER
        return module, (address - bias) % END_OF_MEMORY


def _copy_of(space: AddressSpace) -> AddressSpace:
    copy = AddressSpace(space.number, space.facts, retire=lambda _: None)
    copy.inherit(space)
    return copy
