"""Who owns each address of one process image, at the moment that decoding has reached."""

from collections.abc import Callable
from typing import NamedTuple

from cardprof.common.text import text
from cardprof.results.decode.intervals import Intervals
from cardprof.symbols.model import CodeLoad, Kind, Module, ProcessFacts, Way
from cardprof.symbols.naming import spellings


class Owner(NamedTuple):
    """The module that holds a range of addresses."""

    module: Module
    bias: int = 0  # An address minus this is its offset in the module.


# Stand-ins for code with no module. Each process gets a copy of them, which carries its facts.
MEMORY = Owner(Module(Kind.UNANNOUNCED))
AMBIGUOUS = Owner(Module(Kind.AMBIGUOUS))
_REPLACED = Owner(Module(Kind.REPLACED))
_MOST_PROGRAM_RANGES = 16  # Whole segments come first. The rest are from mprotect.


class AddressSpace:
    def __init__(
        self, number: int, facts: ProcessFacts, retire: Callable[[int], None], born_ns: int = 0
    ) -> None:
        self.number, self.facts, self._born_ns = number, facts, born_ns
        self.regions: Intervals[int] = Intervals()  # What the decoder has been told.
        # Before this time, `regions` no longer shows all that was sampled or inherited.
        self._forgotten_until_ns = born_ns
        self._retire = retire
        self._mappings: Intervals[Owner] = Intervals()
        # A JIT often makes memory executable after it announces the code, so loads are kept apart
        # from mappings. Loads with exact times are kept apart too, to outrank the rough ones.
        self._loads: Intervals[Owner] = Intervals()
        self._rough_loads: Intervals[Owner] = Intervals()
        self._fileless_modules: dict[Kind, Module] = {}
        # The kernels that are running, of a runtime that does not say where their code is.
        self._kernels: list[Owner] = []
        self._nameless: list[tuple[int, int]] = []  # The regions that such a kernel would take.
        # The first file to be mapped. Unlike a library, it never frees its addresses for a JIT.
        self._program: Module | None = None
        self._program_ranges: frozenset[range] = frozenset()

    def inherit(self, parent: "AddressSpace") -> None:
        """Starts as a copy of the address space that it was forked from."""
        self._mappings, self._loads = parent._mappings.copy(), parent._loads.copy()
        self._rough_loads = parent._rough_loads.copy()
        self._program, self._program_ranges = parent._program, parent._program_ranges
        self.facts.collector_loaded = parent.facts.collector_loaded
        self.facts.runtimes |= parent.facts.runtimes
        self.facts.ways |= parent.facts.ways
        parent._forgotten_until_ns = max(parent._forgotten_until_ns, self._born_ns)

    def owner_at(self, address: int, saved: Intervals[Owner]) -> tuple[int, int, Owner | None]:
        """Returns a range around the address that has one owner throughout, and that owner.

        `saved` holds the objects that the user supplied, which count only in anonymous memory.
        """
        start, end, owner = self._placed_at(address, saved)
        if owner and _lacks_a_name(owner.module):
            self._nameless.append((start, end))
            if self._kernels:
                return start, end, _one_of(self._kernels)
        return start, end, owner

    def _placed_at(self, address: int, saved: Intervals[Owner]) -> tuple[int, int, Owner | None]:
        start, end, mapped = self._mappings.at(address)
        if mapped and mapped.module.identity:
            return start, end, mapped
        layers = [self._loads, self._rough_loads]
        if mapped is MEMORY:
            layers.append(saved)
        for layer in layers:
            layer_start, layer_end, owner = layer.at(address)
            start, end = max(start, layer_start), min(end, layer_end)
            if owner is AMBIGUOUS:
                owner = self._stand_in(owner)
                owner.module.range_starts.add(layer_start)
            if owner:
                return start, end, owner
        if mapped is MEMORY:  # Only this address, so that `regions` shows exactly what was sampled.
            was_program = any(address in segment for segment in self._program_ranges)
            return address, address + 1, self._stand_in(_REPLACED if was_program else MEMORY)
        return start, end, mapped

    def _stand_in(self, shared: Owner) -> Owner:
        """Returns this process's copy of a stand-in."""
        kind = shared.module.kind
        if kind not in self._fileless_modules:
            self._fileless_modules[kind] = Module(kind, process=self.facts)
        return Owner(self._fileless_modules[kind])

    def affects_decoded_samples(self, time_ns: int, start: int, end: int) -> bool:
        """Returns whether a change at that past time may alter samples that are already decoded."""
        return (
            time_ns < self._forgotten_until_ns
            or bool(self.regions.overlapping(start, end))
            or bool(self._rough_loads.overlapping(start, end))
        )

    def map(self, time_ns: int, start: int, end: int, owner: Owner) -> None:
        """Applies a mapping. A known file also ends the code loads that it covers."""
        old_start, old_end, old = self._mappings.at(start)
        if old != owner or old_start > start or old_end < end:
            self._put(self._mappings, time_ns, start, end, owner)
            if owner.module.identity:
                self._loads.put(start, end, None)
                self._program = self._program or owner.module
            if owner.module is self._program and len(self._program_ranges) < _MOST_PROGRAM_RANGES:
                self._program_ranges |= {range(start, end)}

    def load(self, time_ns: int, start: int, end: int, owner: Owner | None) -> None:
        """Applies a code load whose time is exact, or an unload if `owner` is None."""
        self._put(self._loads, time_ns, start, end, owner)

    def presume(self, time_ns: int, start: int, end: int, owner: Owner) -> None:
        """Applies a rough load, at the earliest time at which its code can have run.

        Where other rough code may still be running, the range becomes ambiguous.
        """
        covered = self._put(self._rough_loads, time_ns, start, end, owner)
        for other_start, other_end, other in covered:
            if not _alike(other, owner):
                self._rough_loads.put(max(other_start, start), min(other_end, end), AMBIGUOUS)

    def confirm(self, time_ns: int, start: int, end: int, owner: Owner) -> None:
        """Applies a rough load again, at the time when it was seen. That ends any ambiguity."""
        others = self._rough_loads.overlapping(start, end)
        if not all(other is owner or _alike(other, owner) for _, _, other in others):
            self._put(self._rough_loads, time_ns, start, end, owner)

    def begin_kernel(self, time_ns: int, start: int, end: int, owner: Owner) -> None:
        """Gives a kernel all run-time code without a name, until `end_kernel`."""
        self._kernels.append(owner)
        self._retire_nameless(time_ns)

    def end_kernel(self, time_ns: int, start: int, end: int, owner: Owner) -> None:
        self._kernels = [kernel for kernel in self._kernels if kernel is not owner]
        self._retire_nameless(time_ns)

    def _retire_nameless(self, time_ns: int) -> None:
        while self._nameless:
            self._retire_regions(time_ns, *self._nameless.pop())

    def _put(
        self, layer: Intervals[Owner], time_ns: int, start: int, end: int, owner: Owner | None
    ) -> list[tuple[int, int, Owner]]:
        """Changes a range of one layer and retires its regions. Returns what the range covered."""
        self._retire_regions(time_ns, start, end)
        return layer.put(start, end, owner)

    def _retire_regions(self, time_ns: int, start: int, end: int) -> None:
        for region_start, region_end, region in self.regions.overlapping(start, end):
            self.regions.put(region_start, region_end, None)
            self._retire(region)
            self._forgotten_until_ns = max(self._forgotten_until_ns, time_ns)


def _lacks_a_name(module: Module) -> bool:
    if module.load:
        return module.load.is_any_kernel
    return module.kind in (Kind.UNANNOUNCED, Kind.AMBIGUOUS)


def _one_of(kernels: list[Owner]) -> Owner:
    """Returns the running kernel. If several queues run different ones, it is named after all."""
    names = {kernel.module.load.name for kernel in kernels if kernel.module.load}
    if len(names) == 1:
        return kernels[0]
    name = spellings.of_folded(map(text, names))
    return Owner(Module(Kind.JIT, load=CodeLoad(Way.LAUNCH, 0, name.encode())))


def _alike(one: Owner, other: Owner) -> bool:
    """Returns whether two loads are the same code at the same place.

    Runtimes repeat their announcements, and a saved map may repeat a recorded one.
    """
    a, b = one.module.load, other.module.load
    return bool(
        a
        and b
        and one.bias == other.bias
        and (a.name, a.object_identity) == (b.name, b.object_identity)
    )
