"""The instructions of the functions that are worth tuning, and that the user can tune."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from cardprof.analysis.advice import strides
from cardprof.analysis.advice.finding import Finding, NotChecked, Place
from cardprof.analysis.advice.profile import FEWEST_SAMPLES, Profile
from cardprof.analysis.advice.sampled import timed_samples
from cardprof.analysis.profile import categories
from cardprof.analysis.select import span_labels
from cardprof.analysis.sums.sums import by_function
from cardprof.analysis.table import percent
from cardprof.common.text import text
from cardprof.results.trace.arrays import Array, groups
from cardprof.symbols.disassembly.instruction import Instruction, Trait
from cardprof.symbols.model import DYNAMIC, Function, Kind

if TYPE_CHECKING:
    from cardprof.analysis.code.listing import Listing

LEAST_SHARE = 0.05  # Of all samples. A repair here is small, so less is worth it than elsewhere.
_INSTALLED = re.compile(r"^/(usr/)?(lib|s?bin)|/(site|dist)-packages/|/node_modules/")
_MOST_ADDRESSES = 8
_ROWS_A_BYTE = 8  # Decoding a byte takes as long as sorting this many rows.


@dataclass
class Hot:
    """One build of one function."""

    listing: "Listing"
    whole: float  # The weight of all selected samples.

    @cached_property
    def costs(self) -> Array:
        """Each instruction's share of the function. A sample lands just after a slow one."""
        listing, shares = self.listing, self.listing.counts.shares
        if not listing.counts.may_skid:
            return shares
        costs = np.zeros(len(shares))
        for row in np.flatnonzero(shares).tolist():
            before = list(listing.before(row)) or [row]
            costs[before] += shares[row] / len(before)
        return costs

    def having(self, traits: Trait) -> list[int]:
        """Returns the rows of the instructions that have any of these traits."""
        return [
            row
            for row, instruction in enumerate(self.listing.instructions)
            if instruction.traits & traits
        ]

    def loops(self, test: Callable[[int, list[Instruction]], bool]) -> list[int]:
        """The rows of the sampled loops that pass, each without the loops within it."""
        listing, found = self.listing, []
        sampled = {listing.loop_of[row] for row in np.flatnonzero(self.costs).tolist()}
        for loop in sorted(number for number in sampled if number is not None):
            rows = listing.rows_of(loop, nested=False)
            if test(loop, [listing.instructions[row] for row in rows]):
                found += rows
        return found

    def findings(
        self, rows: list[int], least: float, subject: str, advice: str, marked: Trait | None = None
    ) -> Iterator[Finding]:
        """Yields a finding if these rows take `least` of the function, and enough of all samples.

        `subject` starts its evidence. A whole loop is placed at one instruction: the costliest of
        the `marked` kind.
        """
        counts, of_function = self.listing.counts, min(float(self.costs[rows].sum()), 1.0)
        share = of_function * float(counts.weights.sum()) / self.whole
        if (
            of_function >= least
            and share >= LEAST_SHARE
            and of_function * counts.samples.sum() >= FEWEST_SAMPLES
        ):
            shown = [r for r in rows if marked and self.listing.instructions[r].traits & marked]
            yield Finding(
                self.listing.function.name,
                share,
                f"{subject} took {percent(share)} of the samples, and {percent(of_function)} of "
                "this function's.",
                advice,
                self.place(shown or rows, 1 if marked else _MOST_ADDRESSES),
                variant_of(self.listing.function),
            )

    def place(self, rows: Sequence[int], most: int = _MOST_ADDRESSES) -> Place:
        """Returns the costliest of these rows' addresses, and their source line."""
        listing = self.listing
        rows = sorted(rows, key=lambda row: -self.costs[row])[:most]
        place = Place(
            addresses=tuple(listing.instructions[row].address for row in rows), build=listing.build
        )
        # An instruction without a line is placed by its block's.
        near = [r for row in rows for r in listing.blocks[listing.block_of[row] or 0].rows]
        frames = [frame for row in (*rows, *near) for frame in listing.frames[row] if frame.line]
        # Code that was inlined from a header that nobody has is best found by its caller's line.
        readable = [f for f in frames if (source := listing.sources.get(f.file)) and source.lines]
        if not frames:
            return place
        frame = (readable or frames)[0]
        source = listing.sources.get(frame.file)
        code = source.lines.get(frame.line, "").strip() if source else ""
        name = source.name if source else frame.file
        return replace(place, file=name, line=frame.line, source=code or None)


def variant_of(function: Function) -> str | None:
    return function.where if function.is_kernel and function.where else None


def stride_advice(profile: Profile, hot: Hot) -> str | None:
    """Returns what to do if an OpenCL kernel has its two dimensions the wrong way round."""
    if (program := hot.listing.origin.program) is None:
        return None
    index = profile.card.index
    identity = index.trace.lists.builds[program].source
    if not (identity and (path := index.files.path(identity)).is_file()):
        return None
    access = strides.transposed_access(text(path.read_bytes()), hot.listing.function.name)
    return access and (
        f"Swap dimensions 0 and 1, in the kernel's ids and in the launch's sizes. In {access}, "
        "neighbours in dimension 0 are a whole row apart, and that is the dimension that the "
        "runtime loops over and makes vectors of."
    )


def hot(profile: Profile) -> list[Hot]:
    """Returns the builds of the hot functions that the user can tune."""
    if profile.listings is not None:
        timed_samples(profile)
        return of_functions(profile, ())
    least = LEAST_SHARE * profile.selected.weight
    return of_functions(
        profile,
        (f for f, count, weight in tunable_functions(profile, least) if count >= FEWEST_SAMPLES),
    )


def tunable_functions(
    profile: Profile, least_weight: float
) -> Iterator[tuple[Function, int, float]]:
    """Kernels and the program's own code, with their samples and weights, the hottest first."""
    sums, card = by_function(timed_samples(profile)), profile.card
    for row in np.argsort(-sums.weights, kind="stable").tolist():
        if sums.weights[row] < least_weight:
            return
        function = card.names.functions[sums.labels[row]]
        category = categories.category_of(function)
        if category == categories.KERNELS or (
            category == categories.APPLICATION
            and function.module != DYNAMIC
            and function.module in profile.shared(_program_modules)
        ):
            yield function, int(sums.counts[row]), float(sums.weights[row])


def _program_modules(profile: Profile) -> set[str]:
    files = (module for module in profile.card.index.modules if module.kind == Kind.FILE)
    return {module.name for module in files if not _INSTALLED.search(text(module.path))}


def of_functions(profile: Profile, functions: Iterable[Function]) -> list[Hot]:
    """Returns the builds of these functions, or for `annotate` those of its listings."""
    listings = profile.listings
    if listings is None:
        listings = _read(profile, wanted) if (wanted := list(functions)) else []
    if listings and all(listing.no_code for listing in listings):
        raise NotChecked(f"the code of {listings[0].function.name} is {listings[0].no_code}")
    whole = profile.selected.weight
    return [Hot(listing, whole) for listing in listings if not listing.no_code]


def _read(profile: Profile, functions: list[Function]) -> list["Listing"]:
    card, selection = profile.card, profile.selection
    if profile.is_quick:
        profile.afford(span_labels.launch_rows(card).stop)
        profile.afford(_ROWS_A_BYTE * sum(_extent(profile, function) for function in functions))
    from cardprof.analysis.code.reader import Reader  # Slow to import, and seldom needed.

    if len(card.result.cards) > 1:
        selection = replace(selection, patterns={**selection.patterns, "card": [card.entry.name]})
    with Reader(card.result, selection) as reader:
        return [listing for f in functions for listing in reader.listings(f, not profile.is_quick)]


def _extent(profile: Profile, function: Function) -> int:
    """Returns roughly a function's size in all its builds, from where its samples are."""
    names, index = profile.card.names, profile.card.index
    is_in_function = names.function_of_location == names.functions.index(function)
    sampled = index.locations[is_in_function & (index.self_samples > 0)]
    return sum(int(np.ptp(sampled["offset"][rows])) for rows in groups(sampled["module"]))
