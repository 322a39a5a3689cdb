"""Makes the listings of a result's functions."""

import os
import re
import shlex
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from cardprof.analysis.code.builder import Builder
from cardprof.analysis.code.listing import Counts, Listing
from cardprof.analysis.code.programs import Programs
from cardprof.analysis.select.selection import (
    Selected,
    Selection,
    comparable_events,
    matches,
    no_match,
    select,
)
from cardprof.analysis.sums import callers
from cardprof.common.errors import CardprofError
from cardprof.results.result import Card, Result
from cardprof.symbols.code import machine_code as codes
from cardprof.symbols.code.machine_code import Code
from cardprof.symbols.dwarf.messages import Chain
from cardprof.symbols.elf.symbol_table import Addresses, Symbol
from cardprof.symbols.model import CUT_STACK, DEVICE, Function, Kind, Module
from cardprof.symbols.naming.short_names import is_form_of

_PRECISE = re.compile(r"[:/][ukhGHID]*[pP][ukhGHIDpP]*$")
_MOST_CHOICES = 12
_MARKS = (Kind.MARK, Kind.CUT)

Locations = NDArray[np.intp]


class Unknown(CardprofError):
    """No function has the name. `known` has the names that there are."""

    def __init__(self, name: str, known: Collection[str], notes: Sequence[str] = ()) -> None:
        self.known = known
        sentence = no_match("function", [name], (("", other, "") for other in known))
        super().__init__(" ".join([sentence[0].lower() + sentence[1:], *notes]))


class NoCode(CardprofError):
    """The name is known, but stands for nothing that could be listed."""


class Ambiguous(CardprofError):
    """Several functions have the name."""

    def __init__(self, name: str, choices: list[Function]) -> None:
        self.choices = choices  # The hottest first.
        listed = [shlex.join([spelled(f), "--module", f.module]) for f in choices[:_MOST_CHOICES]]
        more = f"; and {len(choices) - len(listed)} more" if len(choices) > len(listed) else ""
        super().__init__(f"{name} is ambiguous; give one of: {'; '.join(listed)}{more}")


def spelled(function: Function) -> str:
    """Returns a function's name as `report` shows it."""
    return f"{function.name} [{function.where}]" if function.where else function.name


@dataclass
class _Build:
    """The locations of one piece of code, on any cards and in any processes."""

    card: Card  # Where it is hottest, as for the module.
    module: Module
    code: Code
    symbol: Symbol | None
    parts: list[tuple[Card, Locations, Addresses]] = field(default_factory=list)

    def rows_in(self, listing: Listing) -> Iterator[tuple[Card, Locations, NDArray[np.intp]]]:
        """Yields each card's locations, and the row of the instruction that each is in."""
        starts = np.array([each.address for each in listing.instructions], np.uint64)
        for card, locations, addresses in self.parts if len(starts) else ():
            yield card, locations, np.maximum(np.searchsorted(starts, addresses, "right") - 1, 0)


class Reader:
    """Makes the listings of a result's functions.

    Use it in a `with`. It counts the samples once, however many functions are asked for.
    """

    def __init__(
        self, result: Result, selection: Selection, program_source: Path | None = None
    ) -> None:
        self.result, self.selection, self._program_source = result, selection, program_source
        self.selected = select(result, selection)
        self._builders: dict[int, Builder] = {}
        self._programs: dict[int, Programs] = {}
        self._codes: dict[str, Code] = {}
        self._sums: dict[tuple[str, int, bool], NDArray[np.float64]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for builder in self._builders.values():
            builder.close()

    @cached_property
    def cards(self) -> list[Card]:
        patterns = self.selection.patterns.get("card", ("*",))
        return [card for card in self.result.cards if matches("card", (card.entry.name,), patterns)]

    def builder(self, card: Card) -> Builder:
        if id(card) not in self._builders:
            search = self.result.search_for(card.index)
            self._builders[id(card)] = Builder(
                search, self.result.folder, self._program_source, card.index.summary.jit_lines
            )
        return self._builders[id(card)]

    def programs(self, card: Card) -> Programs:
        return self._programs.setdefault(id(card), Programs(card))

    def mark(self, name: str) -> Module | None:
        """Returns the module of a frame that stands for something other than code, if it is one."""
        modules = (module for card in self.cards for module in card.index.modules)
        return next((m for m in modules if m.kind in _MARKS and m.name == name), None)

    def command(self, name: str) -> Function | None:
        """Returns the kernel or transfer of this name, if a device ran one."""
        known = (f for card in self.cards for f in card.names.functions if f.module == DEVICE)
        return next((f for f in known if name == f.name or is_form_of(name, f.name)), None)

    def function(self, name: str) -> Function:
        """Returns the one function of this name in the selected modules.

        It raises Unknown or Ambiguous.
        """
        modules = self.selection.patterns.get("module", ("*",))
        is_allowed = cache(
            lambda module: module != CUT_STACK and matches("module", (module,), modules)
        )
        known = [function for card in self.cards for function in card.names.functions]
        on_device = {function.name for function in known if function.module == DEVICE}
        known = [function for function in known if function.module != DEVICE]
        found = [f for f in known if f.name in name and spelled(f) == name and is_allowed(f.module)]
        if not found:
            known = [f for f in known if is_allowed(f.module)]
            found = [f for f in known if matches("function", (f.module, f.name, f.where), [name])]
            # A function's clones match its short name too, but are shown by other names.
            found = [f for f in found if is_form_of(name, f.name)] or found
        # A GPU's kernel may have a namesake on the CPU, which launches it.
        found = [f for f in found if (f in self._on_gpu) == self.selected.is_gpu] or found
        is_launched = self.selected.derived and any(
            name == kernel or is_form_of(name, kernel) for kernel in on_device
        )
        if is_launched and not (found := [f for f in found if not f.is_kernel]):
            raise CardprofError(
                f"{self.selected.event} has one time for the whole of {name}; annotate a function "
                "that launches it, or leave out --event to see the samples in its code"
            )
        choices = list({(f.module, f.name, f.where): f for f in found}.values())
        if not choices:
            raise Unknown(name, {f.name for f in known if f.name != f.module} | on_device)
        if len(choices) > 1:
            weights: dict[tuple[str, str, str], float] = defaultdict(float)
            for card in self.cards:
                sums = np.bincount(
                    card.names.function_of_location, self._sum(self.selected, card)[1]
                )
                for f, weight in zip(card.names.functions, sums.tolist(), strict=False):
                    weights[f.module, f.name, f.where] += weight
            raise Ambiguous(
                name, sorted(choices, key=lambda f: -weights[f.module, f.name, f.where])
            )
        return choices[0]

    @cached_property
    def _on_gpu(self) -> set[Function]:
        found = set()
        for card in self.cards:
            sums, events = card.index.self_sums, card.index.summary.events
            is_gpu = np.array([event.is_gpu for event in events], bool)[sums["event"]]
            numbers = card.names.function_of_location[sums["location"][is_gpu]]
            found |= {card.names.functions[number] for number in numbers.tolist()}
        return found

    def listings(self, function: Function | str, with_lines: bool = True) -> list[Listing]:
        """Returns a listing for each build of the function, the hottest first.

        Without lines, no DWARF and no source is read.
        """
        functions = (
            self._variants(self.function(function)) if isinstance(function, str) else [function]
        )
        if "module" in self.selection.patterns and self._includes_callees(functions[0]):
            self._select_all_modules()
        builds = [(each, build) for each in functions for build in self._builds(each)]
        builds.sort(key=lambda pair: -self._weight(pair[1].parts))
        # A build that only another selection has samples in would be noise.
        sampled = [pair for pair in builds if self._has_samples(pair[1])] or builds
        return [self._listing(*pair, n, with_lines) for n, pair in enumerate(sampled, 1)]

    def _variants(self, function: Function) -> list[Function]:
        """Returns the functions that a name stands for: a kernel's bare name means all variants."""
        if function.where or not function.is_kernel:
            return [function]
        known = (f for card in self.cards for f in card.names.functions if f.is_kernel)
        wanted = function.module, function.name
        return list({f.where: f for f in known if (f.module, f.name) == wanted}.values())

    def _includes_callees(self, function: Function) -> bool:
        modules = (card.index.modules[number] for card, _, number in self._by_module(function))
        return bool(self.selected.derived) or any(m.kind == Kind.PYTHON for m in modules)

    def _select_all_modules(self) -> None:
        """Drops --module, which has chosen the function, but would also drop its callees' time."""
        patterns = {key: names for key, names in self.selection.patterns.items() if key != "module"}
        self.selection = replace(self.selection, patterns=patterns)
        self.selected = select(self.result, self.selection)
        self._sums.clear()

    @cached_property
    def _events(self) -> list[Selected]:
        others = [
            n
            for n in comparable_events(self.result, self.selected.event)
            if n != self.selected.event
        ]
        return [
            self.selected,
            *(select(self.result, replace(self.selection, event=name)) for name in others),
        ]

    def _sum(
        self, selected: Selected, card: Card, with_callees: bool = False
    ) -> NDArray[np.float64]:
        """Returns two rows: each location's samples, and their weight.

        A derived event happens under a function's calls, so there the callees are always included.
        """
        if (key := (selected.event, id(card), with_callees)) not in self._sums:
            sums = self._sums[key] = np.zeros((2, len(card.index.locations)))
            for samples in (each for each in selected.cards if each.card.whole is card):
                if selected.derived or with_callees:
                    sums[:] = callers.by_location(samples, card.names.function_of_location)
                else:
                    locations, counts, periods = samples.by_location
                    sums[:, locations] = counts, periods
        return self._sums[key]

    def _weight(self, parts: Sequence[tuple[Card, Locations, object]]) -> float:
        return sum(float(self._sum(self.selected, card)[1][at].sum()) for card, at, _ in parts)

    def _has_samples(self, build: _Build) -> bool:
        return any(self._sum(e, c)[0][at].any() for e in self._events for c, at, _ in build.parts)

    def _by_module(self, function: Function) -> Iterator[tuple[Card, Locations, int]]:
        # The number of an explanation differs from card to card.
        name, place = function.name, (function.module, function.where)
        for card in self.cards:
            known = card.names.functions
            is_it = np.array([f.name == name and (f.module, f.where) == place for f in known], bool)
            is_in_function = is_it[card.names.function_of_location]
            locations = np.flatnonzero(is_in_function & card.index.is_in_a_stack)
            modules = card.index.locations["module"][locations]
            order = np.argsort(modules, kind="stable")
            numbers, starts = np.unique(modules[order], return_index=True)
            groups = np.split(locations[order], starts[1:])
            yield from zip([card] * len(numbers), groups, numbers.tolist(), strict=False)

    def _builds(self, function: Function) -> list[_Build]:
        builds: dict[object, _Build] = {}
        groups = sorted(self._by_module(function), key=lambda group: -self._weight([group]))
        for card, locations, number in groups:
            module, offsets = card.index.modules[number], card.index.locations["offset"][locations]
            if module.kind in _MARKS:
                continue
            code = self.code_of(card, module, int(offsets[0]))
            addresses = code.addresses(offsets)
            symbols = code.symbols(addresses)
            for symbol in dict.fromkeys(symbols):
                # Each card has a module of its own for one Python function.
                identity = module.path if module.kind == Kind.PYTHON else code.identity
                key = (identity or id(module), symbol and symbol.start)
                build = builds.setdefault(key, _Build(card, module, code, symbol))
                in_symbol = np.array([other == symbol for other in symbols], bool)
                build.parts.append((card, locations[in_symbol], addresses[in_symbol]))
        return list(builds.values())

    def code_of(self, card: Card, module: Module, offset: int = 0) -> Code:
        """Returns a module's code. Copies of one piece of code share the first one's addresses."""
        code = codes.of_module(module, offset, self.builder(card).search)
        is_loaded = module.load is not None and code.identity
        return self._codes.setdefault(code.identity, code) if is_loaded else code

    def _listing(self, function: Function, build: _Build, number: int, with_lines: bool) -> Listing:
        builder, card = self.builder(build.card), build.card
        if build.module.kind == Kind.PYTHON:
            return self._python_listing(function, build, number)
        sampled = [at[c.index.self_samples[places] > 0] for c, places, at in build.parts]
        listing = builder.listing(
            function,
            build.code,
            build.symbol,
            sorted(set(np.concatenate(sampled).tolist())),
            card.index.summary.architecture,
        )
        listing.build = number
        listing.events = {each.event: self._counts(each, build, listing) for each in self._events}
        listing.stalls = self._stalls(build, listing)
        programs = self.programs(card)
        program = programs.of_code(function, build.code, build.parts[0][1])
        listing.origin = programs.origin(program, function.name, build.module)
        listing.origin.cards = list(dict.fromkeys(c.entry.name for c, _, _ in build.parts))
        if with_lines:
            captured = programs.captured(program, function.name)
            builder.add_lines(
                listing, build.module, captured, lambda: self._kept_lines(build, listing)
            )
        return listing

    def _python_listing(self, function: Function, build: _Build, number: int) -> Listing:
        lines = np.unique(np.concatenate([at for _, _, at in build.parts])).tolist()
        ran_here = build.card.index.summary.hostname == os.uname().nodename
        listing = self.builder(build.card).python_listing(function, build.module, lines, ran_here)
        listing.build = number
        listing.events = {each.event: self._counts(each, build, listing) for each in self._events}
        return listing

    def _kept_lines(self, build: _Build, listing: Listing) -> dict[int, Chain]:
        """Returns, by row, the lines that the result has kept from earlier searches."""
        kept: dict[int, Chain] = {}
        for card, locations, rows in build.rows_in(listing):
            where = card.index.locations[locations]
            module = card.index.modules[where["module"][0]]
            chains = self.result.kept_lines(card, module, where["offset"])
            kept |= {row: chain for row, chain in zip(rows.tolist(), chains, strict=True) if chain}
        return kept

    def _counts(self, selected: Selected, build: _Build, listing: Listing) -> Counts:
        sums = np.zeros((2, len(listing.instructions)))
        for card, locations, rows in build.rows_in(listing):
            np.add.at(sums.T, rows, self._sum(selected, card, listing.is_python).T[locations])
        counts = Counts(sums[0].astype(np.int64), sums[1], selected.weight)
        if selected.derived:
            return replace(counts, may_skid=False, noun=selected.derived.noun, has_callees=True)
        if listing.is_python:  # Most of a line's time is spent in what it calls.
            return replace(counts, may_skid=False, has_callees=True)
        counts.may_skid = not (selected.is_gpu or _PRECISE.search(selected.event))
        for event in build.card.index.summary.events:
            if event.name == selected.event and event.is_time:
                counts.time_ns = sums[1]
            elif event.name == selected.event and event.frequency_hz and "cycles" in event.name:
                counts.time_ns = sums[0] * 1e9 / event.frequency_hz
        return counts

    def _stalls(self, build: _Build, listing: Listing) -> dict[str, NDArray[np.int64]]:
        stalls: dict[str, NDArray[np.int64]] = {}
        for card, locations, rows in build.rows_in(listing):
            reasons = card.index.summary.stalls
            for samples in (each for each in self.selected.cards if each.card is card and reasons):
                row_of = np.full(len(card.index.locations), -1)
                row_of[locations] = rows
                sample_rows = row_of[samples.column("location")]
                kept = sample_rows >= 0
                numbers, counts = samples.column("stall")[kept], samples.column("count")[kept]
                for number, reason in enumerate(reasons, 1):
                    if (has_it := numbers == number).any():
                        sums = stalls.setdefault(reason, np.zeros(len(listing.frames), np.int64))
                        np.add.at(sums, sample_rows[kept][has_it], counts[has_it].astype(np.int64))
        return stalls
