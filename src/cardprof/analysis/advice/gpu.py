"""What rules know of a GPU's kernels: their counters, or the stalls of their instructions."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from cardprof.analysis.advice import places
from cardprof.analysis.advice.finding import Finding, NotChecked, Place, duration
from cardprof.analysis.advice.profile import Profile
from cardprof.analysis.gpu import attribution, measured, measured_kernels
from cardprof.analysis.gpu.kernels import counters
from cardprof.analysis.select import span_labels
from cardprof.analysis.select.samples import Samples
from cardprof.analysis.sums.sums import by_function
from cardprof.analysis.table import Row, percent
from cardprof.analysis.trace import trace_cells
from cardprof.analysis.trace.trace_rows import Traced
from cardprof.common import vendors
from cardprof.results.trace.arrays import Array, groups
from cardprof.results.trace.tables import Shape
from cardprof.symbols.naming.short_names import shortened

if TYPE_CHECKING:
    from cardprof.analysis.code.listing import Listing

LEAST_SHARE = 0.05  # Of the time of all kernels, or of the GPU's samples.
_FEWEST_SAMPLES = 1000
_MOST_ADDRESSES = 8
_BYTES_A_ROW = 4  # A GPU's disassembler reads this much of a binary while one row is sorted.


@dataclass
class Timed:
    """The selected launches of one kernel."""

    name: str
    variant: str | None  # None if the name has only one.
    total_ns: int
    share: float  # Of the time of all selected kernels.
    shape: Shape  # Of its longest launch.
    counters: Row  # As in the table of kernels. Empty without counters.
    attributed: attribution.Attributed | measured.Measured | None
    place: Place  # The user's line that launched it.

    def finding(self, evidence: str, advice: str) -> Finding:
        """Returns a finding about this kernel's time, or what the roofline says it could save."""
        took = f"It took {duration(self.total_ns)}, {percent(self.share)} of all kernels' time."
        share = self.share
        if (saving_ns := self.counters.get("saving_ns")) is not None:
            share *= saving_ns / max(self.total_ns, 1)
            took += (
                f" Running its busiest unit ({self.counters['busiest_unit']}) at the peak would "
                f"save {duration(saving_ns)}, or {percent(share)}."
            )
        return Finding(self.name, share, f"{evidence} {took}", advice, self.place, self.variant)


def timed(profile: Profile) -> list[Timed]:
    """Returns the kernels that are worth tuning, in a recording that sampled a GPU."""
    if not (gpu := profile.card.index.summary.gpu) or profile.listings is not None:
        return []
    traced = profile.traced(trace_cells.LAUNCHES)
    labels, values = span_labels.as_kernels(profile.card, traced.table)
    labels, lengths = labels[traced.rows], traced["end"] - traced["start"]
    has_counters = any(device.metrics for device in gpu.devices)
    found, whole_ns = [], max(int(lengths.sum()), 1)
    for rows in groups(labels):
        if (total_ns := int(lengths[rows].sum())) >= LEAST_SHARE * whole_ns:
            name, variant = values[labels[rows[0]]]
            kernel, row = _counters(traced.part(rows), name) if has_counters else (None, {})
            shape = traced.lists.shapes[traced["shape"][rows[lengths[rows].argmax()]]]
            frame = places.heaviest_frame(profile, traced["node"][rows], lengths[rows])
            place, share = places.place_of(frame), total_ns / whole_ns
            found.append(Timed(name, variant, total_ns, share, shape, row, kernel, place))
    return found


def _counters(
    launches: Traced, name: str
) -> tuple[attribution.Attributed | measured.Measured, Row]:
    if vendor := measured.vendor_of(launches.card):
        exact = measured.Measured([launches], vendor)
        return exact, measured_kernels.counters(exact)
    gpu, kernel = launches.card.index.summary.gpu, attribution.attributed([launches])[name]
    vendor = vendors.named(gpu.vendor) if gpu else None
    return kernel, counters(kernel, vendor.metrics) if vendor else {}


def need_counters(profile: Profile) -> None:
    """Raises NotChecked if there are none for a kernel that is worth tuning."""
    short = shortened(kernel.name for kernel in profile.shared(timed))
    lacking = [
        f"{short.get(kernel.name, kernel.name)} "
        f"({percent(kernel.share)} of all kernels' time, {reason})"
        for kernel in sorted(profile.shared(timed), key=lambda kernel: -kernel.total_ns)
        if (reason := kernel.counters.get("not_attributed"))
    ]
    if lacking:
        raise NotChecked(
            f"there are no counters for {'; '.join(lacking)}. `cardprof kernels` says how to get "
            "them"
        )


@dataclass
class Stalled:
    """One build of a sampled kernel."""

    listing: "Listing"

    @property
    def name(self) -> str:
        return self.listing.function.name

    @cached_property
    def count(self) -> int:
        return int(self.listing.counts.samples.sum())

    def of(self, *reasons: str) -> Array:
        """Returns the samples of each instruction that have one of these reasons."""
        none = np.zeros(len(self.listing.instructions), np.int64)
        return sum((self.listing.stalls.get(reason, none) for reason in reasons), none)

    def share(self, samples: float) -> float:
        """Returns the share of all the selected samples that so many of this kernel's are."""
        return self.listing.counts.share_of_whole * float(samples) / self.count

    def worst(self, samples: Array) -> list[int]:
        """Returns the rows of the line with most of these samples, or without lines one row."""
        places = [chain[:1] or row for row, chain in enumerate(self.listing.frames)]
        sums: dict[object, int] = {}
        for row in np.flatnonzero(samples).tolist():
            sums[places[row]] = sums.get(places[row], 0) + int(samples[row])
        worst = max(sums, key=sums.__getitem__)
        rows = (row for row in np.flatnonzero(samples).tolist() if places[row] == worst)
        return sorted(rows, key=lambda row: -samples[row])

    def place(self, rows: list[int]) -> Place:
        listing = self.listing
        addresses = tuple(listing.instructions[row].address for row in rows[:_MOST_ADDRESSES])
        if not (chain := listing.frames[rows[0]]):
            return Place(addresses=addresses, build=listing.build)
        file, line = listing.sources.get(chain[0].file), chain[0].line
        code = file and file.lines.get(line, "").strip()
        return Place(
            file.name if file else chain[0].file, line, addresses, listing.build, code or None
        )


def stalled(profile: Profile) -> list[Stalled]:
    """Returns the hot kernels that have enough samples to be judged."""
    samples = profile.samples
    if not (samples and profile.selected.is_gpu):
        return []
    listings = _hot_listings(profile, samples) if profile.listings is None else profile.listings
    return [Stalled(each) for each in listings if each.counts.samples.sum() >= _FEWEST_SAMPLES]


def _hot_listings(profile: Profile, samples: Samples) -> list["Listing"]:
    from cardprof.analysis.code.reader import Reader  # Slow to import, and seldom needed.

    card, sums = profile.card, by_function(samples)
    is_hot = sums.weights >= LEAST_SHARE * profile.selected.weight
    labels = sums.labels[is_hot & (sums.counts >= _FEWEST_SAMPLES)].tolist()
    profile.afford(card.index.summary.rows + _binary_bytes(profile, labels) // _BYTES_A_ROW)
    with Reader(card.result, profile.selection) as reader:
        return [each for n in labels for each in reader.listings(card.names.functions[n])]


def _binary_bytes(profile: Profile, functions: list[int]) -> int:
    card = profile.card
    files = card.result.search_for(card.index).places.result_files
    numbers = card.index.locations["module"][np.isin(card.names.function_of_location, functions)]
    loads = (card.index.modules[number].load for number in np.unique(numbers).tolist())
    paths = (files.path(load.object_identity) for load in loads if load)
    return sum(path.stat().st_size for path in paths if path.exists())


def need_code(kernel: Stalled) -> None:
    """Raises NotChecked unless the kernel's instructions could be decoded."""
    if not kernel.listing.is_decoded:
        why = kernel.listing.no_code or kernel.listing.code.caveat.rstrip(".")
        raise NotChecked(f"{kernel.name} cannot be decoded ({why})")
