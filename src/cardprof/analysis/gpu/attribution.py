"""Gives each kernel the readings in which nothing else ran, or says why there are too few."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cardprof.analysis.gpu.readings import MARGIN_NS, Readings, of_card, running_ns
from cardprof.analysis.trace.trace_rows import Traced
from cardprof.common.vendors import Vendor
from cardprof.results.trace.arrays import Array, runs

LEAST_MEASURED = 0.5  # Of a kernel's time. Less could be one phase of it, and mislead.
_OVERLAPPING = 0.1
# The share of its readings' time that a kernel must fill. The counters run on in the rest, and the
# driver's own work there would be multiplied by the inverse of this in the kernel's rates.
_LEAST_FILLING = 0.1
_TOLERANCE = 1.03  # A count may pass its peak by this factor, because both clocks are inexact.
SHARED, OVERLAPS, SHORT, UNREAD = "shared device", "overlaps", "too short", "no readings"
BRIEF, UNTRACED = "too brief", "untraced work"
_EXPLANATIONS = {
    SHARED: "another process was working on the GPU, and the counters cover both. Use "
    "a GPU that is free",
    OVERLAPS: "other kernels or copies ran at the same time. --env "
    "{vendor.serialising_setting} runs one thread's kernels one by one",
    SHORT: "most readings also hold the commands before or after. Use a shorter "
    "--gpu-interval, or launch one kernel many times in a row",
    BRIEF: "it fills under a tenth of its readings, so most of what they count may not be its "
    "own. Use a shorter --gpu-interval, or launch it many times in a row",
    UNTRACED: "its readings count more than the GPU can do in the kernel's time, so they also hold "
    "work that is not traced, such as the driver's clearing of new memory. Launch it more often, "
    "and apart from allocations",
    UNREAD: "the device has no readings of that time, or OpenCL's name for it fits "
    "several. {vendor.device_variable} chooses one",
}


def explanation(problem: str, vendor: Vendor) -> str:
    """Returns what keeps a kernel from having counters, and what to do about it."""
    return _EXPLANATIONS[problem].format(vendor=vendor)


@dataclass
class Part:
    """The selected launches of one kernel on one device."""

    readings: Readings
    starts: Array
    ends: Array

    @cached_property
    def rows(self) -> Array:
        """The readings that hold these launches and nothing else."""
        rows, readings = self._unshared_rows, self.readings
        edges = readings.starts[rows], readings.ends[rows]
        # A reading beside a launch's edge may hold a little of it.
        most_ns = self._running_ns(edges[0] - MARGIN_NS, edges[1] + MARGIN_NS)
        is_explained = np.ones(len(rows), bool)
        for count, peak in readings.limits:
            most = readings.at(peak, rows) * most_ns / (edges[1] - edges[0])
            slack = (_TOLERANCE - 1) * readings.at(peak, rows)
            is_explained &= readings.at(count, rows) <= most + slack
        return np.compress(is_explained, rows)

    @cached_property
    def _unshared_rows(self) -> Array:
        """The readings that hold these launches and no other command."""
        readings = self.readings
        firsts, lasts = (np.sort(rows) for rows in readings.touched(self.starts, self.ends))
        near = np.arange(firsts[0], lasts[-1])
        launches = np.searchsorted(firsts, near, "right") - np.searchsorted(lasts, near, "right")
        return np.compress((launches > 0) & (launches == readings.commands_touching[near]), near)

    @cached_property
    def edges(self) -> tuple[Array, Array]:
        return self.readings.starts[self.rows], self.readings.ends[self.rows]

    @cached_property
    def busy_ns(self) -> Array:
        """For each of those readings, the time in which a launch ran."""
        return self._running_ns(*self.edges)

    def _running_ns(self, starts: Array, ends: Array) -> Array:
        """Returns, for each of these spans, the time in which a launch ran."""
        first, last = (running_ns(self.starts, self.ends, edge) for edge in (starts, ends))
        return np.asarray(np.minimum(last - first, ends - starts))

    @cached_property
    def measured_ns(self) -> Array:
        """For each launch, its time within those readings."""
        return np.asarray(running_ns(*self.edges, self.ends) - running_ns(*self.edges, self.starts))

    def problem(self) -> str:
        """Returns the reason why little of these launches was measured. Ask only if that is so."""
        readings, total_ns = self.readings, (self.ends - self.starts).sum()

        def beside(starts: Array, ends: Array) -> int:
            first, last = (running_ns(starts, ends, edge) for edge in (self.starts, self.ends))
            return int((last - first).sum())

        if beside(readings.starts, readings.ends) < LEAST_MEASURED * total_ns:
            return UNREAD
        unshared = self._unshared_rows
        if beside(readings.starts[unshared], readings.ends[unshared]) >= LEAST_MEASURED * total_ns:
            return UNTRACED
        others_ns = beside(*readings.work) - beside(self.starts, self.ends)
        return OVERLAPS if others_ns > _OVERLAPPING * total_ns else SHORT


@dataclass
class Attributed:
    """One kernel's share of the counters, on any devices and cards."""

    name: str
    parts: list[Part]
    total_ns: int  # Of all its selected launches, also on devices without readings.
    count: int

    @cached_property
    def measured_share(self) -> float:
        return sum(int(part.measured_ns.sum()) for part in self.parts) / max(self.total_ns, 1)

    @cached_property
    def problem(self) -> str | None:
        if any(part.readings.is_shared for part in self.parts):
            return SHARED
        if self.measured_share >= LEAST_MEASURED:
            return self._implausibility()
        longest = max(self.parts, key=lambda part: (part.ends - part.starts).sum(), default=None)
        return longest.problem() if longest else UNREAD

    def _implausibility(self) -> str | None:
        """Returns why the readings that were found cannot be trusted to count this kernel alone."""
        read_ns = sum(int((part.edges[1] - part.edges[0]).sum()) for part in self.parts)
        if self.seconds * 1e9 < _LEAST_FILLING * read_ns:
            return BRIEF
        limits = set.intersection(*(set(part.readings.limits) for part in self.parts))
        if any(self.total(count) > _TOLERANCE * self.while_running(peak) for count, peak in limits):
            return UNTRACED
        return None

    def has(self, *metrics: str) -> bool:
        return not self.problem and all(m in part.readings for m in metrics for part in self.parts)

    @property
    def seconds(self) -> float:
        """The time that `total` covers."""
        return sum(int(part.busy_ns.sum()) for part in self.parts) / 1e9

    def total(self, metric: str) -> float:
        """Returns the sum of a count that stands still while the device is idle."""
        return sum(float(part.readings.at(metric, part.rows).sum()) for part in self.parts)

    def while_running(self, metric: str) -> float:
        """Returns the sum of a count that grows with time itself, such as cycles or a peak."""
        return sum(
            float((p.readings.at(metric, p.rows) * p.busy_ns / (p.edges[1] - p.edges[0])).sum())
            for p in self.parts
        )

    def a_launch(self, metric: str) -> float:
        """Returns the mean of a count for one launch."""
        return self.total(metric) / self.measured_share / self.count

    def mean(self, metric: str) -> float | None:
        """Returns a ratio's mean. Idle time would dilute it, so only nearly full readings count."""
        full = [p.rows[p.busy_ns >= 0.95 * (p.edges[1] - p.edges[0])] for p in self.parts]
        values = np.concatenate(
            [p.readings.at(metric, r) for p, r in zip(self.parts, full, strict=True)]
        )
        return float(values.mean()) if len(values) else None


def attributed(chosen: list[Traced]) -> dict[str, Attributed]:
    """Returns the kernels by name, for launches that `trace_rows.select` has chosen."""
    found: dict[str, Attributed] = {}
    for traced in chosen:
        for name, part_list, total_ns, count in _of_card(traced):
            kernel = found.setdefault(name, Attributed(name, [], 0, 0))
            kernel.parts += part_list
            kernel.total_ns, kernel.count = kernel.total_ns + total_ns, kernel.count + count
    return found


def _of_card(traced: Traced) -> Iterator[tuple[str, list[Part], int, int]]:
    names, starts, ends = traced["name"], traced["start"], traced["end"]
    devices = [(gpu, gpu.ran_here(traced["device"])) for gpu in of_card(traced.card)]
    for run in runs(names):
        parts = [
            Part(readings, starts[run][ran_here[run]], ends[run][ran_here[run]])
            for readings, ran_here in devices
            if ran_here[run].any()
        ]
        total_ns = int((ends[run] - starts[run]).sum())
        yield traced.lists.texts[names[run.start]], parts, total_ns, run.stop - run.start
