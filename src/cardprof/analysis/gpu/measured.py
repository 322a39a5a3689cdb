"""Gives launches the counters that gpu-kernels read on other launches of the same site.

A *site* is a kernel with one size, stack and device. A measured launch has no true time, so each
site's counts are set against the times of its launches that were not measured. One site may do
work of several lengths, as a GEMM does for matrices of several depths. So its launches are sorted
into *classes* by their length.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from cardprof.analysis.trace.trace_rows import Traced
from cardprof.common import vendors
from cardprof.common.gpu_analyses import KERNELS
from cardprof.common.vendors import Vendor
from cardprof.results.index.summary import GpuDevice
from cardprof.results.result import Card
from cardprof.results.trace.arrays import Array, groups, runs
from cardprof.results.trace.tables import Lists, Shape

FEW_LAUNCHES = "few launches"
_OVERHEAD_NS = 2000  # A measured launch takes about this much longer.
_CLASS_GAP = 1.5  # The factor between two lengths that begins another class.
_MOST_UNLIKE = 2.5  # The factor by which a launch may differ from its class.
_SITE_COLUMNS = ("name", "device", "shape", "stack")
_Key = tuple[int, int, tuple[tuple[int, ...], ...], int]


@dataclass
class Class:
    """By metric: its value on each launch that gave it, and that value for each nanosecond."""

    values: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    rates: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    durations_ns: list[float] = field(default_factory=list)


@dataclass
class Share:
    """The selected launches of one class."""

    kind: Class
    count: int
    ns: float
    shape: Shape
    device: GpuDevice


def vendor_of(card: Card) -> Vendor | None:
    """Returns the vendor of a card's GPUs, if it recorded gpu-kernels."""
    gpu = card.index.summary.gpu
    return vendors.named(gpu.vendor) if gpu and gpu.analysis == KERNELS else None


def _key(lists: Lists, name: int, device: int, shape: int, stack: int) -> _Key:
    return name, device, (lists.shapes[shape].global_size, lists.shapes[shape].local_size), stack


def _sites(card: Card, vendor: Vendor) -> dict[_Key, list[Class]]:
    if _sites not in card.remembered:
        table, lists = card.index.trace.table("measured"), card.index.trace.lists
        launches: dict[_Key, list[tuple[float, dict[str, float]]]] = defaultdict(list)
        for rows in runs(table["launch"]):
            names = [lists.texts[number] for number in table["metric"][rows].tolist()]
            values = dict(zip(names, table["value"][rows].tolist(), strict=True))
            if (ns := values.get(vendor.metrics.of_kernels.duration, 0)) > 0:
                numbers = (int(table[name][rows.start]) for name in _SITE_COLUMNS)
                launches[_key(lists, *numbers)].append((ns, values))
        card.remembered[_sites] = {key: _classes(each) for key, each in launches.items()}
    found: dict[_Key, list[Class]] = card.remembered[_sites]
    return found


def _classes(launches: list[tuple[float, dict[str, float]]]) -> list[Class]:
    classes: list[Class] = []
    for ns, values in sorted(launches, key=lambda launch: launch[0]):
        if not classes or ns > _CLASS_GAP * classes[-1].durations_ns[-1] + _OVERHEAD_NS:
            classes.append(Class())
        classes[-1].durations_ns.append(ns)
        for name, value in values.items():
            classes[-1].values[name].append(value)
            classes[-1].rates[name].append(value / ns)
    return classes


def _sorted_into(classes: list[Class], lengths: Array) -> Iterator[tuple[Class, Array]]:
    """Yields each class with the lengths of its launches. Those that fit none get an empty one."""
    nearest, factors = np.full(len(lengths), -1), np.full(len(lengths), _MOST_UNLIKE)
    for number, kind in enumerate(classes):
        padded = lengths + _OVERHEAD_NS
        unlike = np.maximum(kind.durations_ns[0] / padded, padded / kind.durations_ns[-1])
        nearest[unlike < factors], factors = number, np.minimum(unlike, factors)
    for rows in groups(nearest + 1):
        yield [*classes, Class()][nearest[rows[0]]], lengths[rows]


class Measured:
    """The counters of some launches. It answers as `attribution.Attributed` does."""

    def __init__(self, launches: list[Traced], vendor: Vendor) -> None:
        self.vendor, self.total_ns = vendor, 0
        self.shares: list[Share] = []
        self._wanted: set[str] = set()  # All metrics that the recording asked for.
        self._whole_ns = 0.0  # Of the launches whose site has them all.
        self._reasons: Counter[str] = Counter()  # With the time of the others.
        self.heaviest: Share | None = None  # Whether or not its site was measured.
        for traced in launches:
            self.total_ns += int((traced["end"] - traced["start"]).sum())
            if vendor_of(traced.card):
                self._add(traced)

    def _add(self, traced: Traced) -> None:
        gpu = traced.card.index.summary.gpu
        assert gpu
        self._wanted.update(gpu.devices[0].metrics if gpu.devices else ())
        for rows in groups(_paired(traced["name"], traced["device"])):
            launches = traced.part(rows)
            uuid = traced.lists.gpus.get(traced.lists.texts[launches["device"][0]])
            device = next((d for d in gpu.devices if d.uuid == uuid), GpuDevice("", "", 0, {}))
            self._add_kernel(launches, device)

    def _add_kernel(self, launches: Traced, device: GpuDevice) -> None:
        sites, lists = _sites(launches.card, self.vendor), launches.lists
        columns = [launches[name] for name in _SITE_COLUMNS]
        lengths, found = launches["end"] - launches["start"], []
        for rows in groups(_paired(*columns[2:])):
            numbers = [int(column[rows[0]]) for column in columns]
            key = _key(lists, *numbers)
            for kind, alike in _sorted_into(sites.get(key, []), lengths[rows]):
                share = Share(kind, len(alike), int(alike.sum()), lists.shapes[numbers[2]], device)
                if not self.heaviest or share.ns > self.heaviest.ns:
                    self.heaviest = share
                if kind.values and self._wanted <= kind.values.keys():
                    self._whole_ns += share.ns
                else:
                    self._reasons[lists.left_alone.get(key[0], FEW_LAUNCHES)] += int(share.ns)
                found += [share] if kind.values else []
        # A kernel whose size always changes has only measured launches that were never timed.
        self.shares += found or [
            Share(kind, 1, _mean(kind.durations_ns), share.shape, device)
            for other, classes in sites.items()
            if other[:2] == key[:2] and other not in _timed_keys(launches.card)
            for kind in classes
        ]

    @property
    def measured_share(self) -> float:
        return self._whole_ns / max(self.total_ns, 1)

    @property
    def launches(self) -> int:
        """The fewest launches that any metric was read on."""
        counts = (sum(len(s.kind.values[name]) for s, name in self._with(m)) for m in self._wanted)
        return min(counts, default=0)

    @cached_property
    def problem(self) -> str | None:
        """Why some of the metrics are missing."""
        if self.launches:
            return None
        return self._reasons.most_common(1)[0][0] if self._reasons else FEW_LAUNCHES

    def _with(self, metric: str) -> list[tuple[Share, str]]:
        """Returns the sites that have a metric, each with what its chip calls that."""
        names = self.vendor.metrics.spellings(metric)
        return [(s, name) for s in self.shares for name in names if name in s.kind.values]

    def has(self, *metrics: str) -> bool:
        return all(map(self._with, metrics))

    @property
    def seconds(self) -> float:
        """The time that `total` covers."""
        return max(sum(share.ns for share in self.shares), 1) / 1e9

    def _scale(self, metric: str) -> float:
        return self.seconds * 1e9 / max(sum(share.ns for share, _ in self._with(metric)), 1)

    def _sum(self, metric: str) -> float:
        return sum(s.count * _mean(s.kind.values[name]) for s, name in self._with(metric))

    def total(self, metric: str) -> float:
        return self._sum(metric) * self._scale(metric)

    def while_running(self, metric: str) -> float:
        """Returns the sum of a count that grows with time itself, such as cycles or a peak."""
        counted = sum(s.ns * _mean(s.kind.rates[name]) for s, name in self._with(metric))
        return counted * self._scale(metric)

    def a_launch(self, metric: str) -> float:
        return self._sum(metric) / sum(share.count for share, _ in self._with(metric))

    def mean(self, metric: str) -> float:
        """Returns a ratio's mean over time."""
        weighted = sum(s.ns * _mean(s.kind.values[name]) for s, name in self._with(metric))
        return weighted * self._scale(metric) / (self.seconds * 1e9)


def _paired(first: Array, second: Array) -> Array:
    return np.asarray(first.astype(np.uint64) << np.uint64(32) | second)


def _mean(values: list[float]) -> float:
    return sum(values) / len(values)


def _timed_keys(card: Card) -> set[_Key]:
    if _timed_keys not in card.remembered:
        table, lists = card.index.trace.table("commands"), card.index.trace.lists
        columns = np.stack([table[name] for name in _SITE_COLUMNS], axis=1)
        used = np.unique(columns, axis=0).tolist()
        card.remembered[_timed_keys] = {_key(lists, *numbers) for numbers in used}
    found: set[_Key] = card.remembered[_timed_keys]
    return found
