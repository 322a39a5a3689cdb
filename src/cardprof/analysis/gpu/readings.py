"""One GPU's readings, and the commands that ran on it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cardprof.common import vendors
from cardprof.common.vendors import Vendor
from cardprof.results.index.summary import GpuDevice
from cardprof.results.result import Card
from cardprof.results.trace.arrays import Array
from cardprof.results.trace.records import Purpose

# How far a command's times may be from the counters'. OpenCL's clock is the less certain.
MARGIN_NS = 20_000
_LEAST_ACTIVITY = 0.01
_FEWEST_STRAYS = 3


@dataclass
class Readings:
    """One GPU's readings: a row for each interval, with a value for each metric."""

    card: Card
    vendor: Vendor
    device: GpuDevice
    label: str  # As the table of commands has it.
    table: Array

    @cached_property
    def starts(self) -> Array:
        return np.ascontiguousarray(self.table["start"])

    @cached_property
    def ends(self) -> Array:
        return np.ascontiguousarray(self.table["end"])

    def __contains__(self, metric: str) -> bool:
        return self._place(metric) is not None

    def __getitem__(self, metric: str) -> Array:
        return self.at(metric, slice(None))

    def at(self, metric: str, rows: Array | slice) -> Array:
        if (place := self._place(metric)) is None:
            raise KeyError(metric)
        return np.asarray(self.table["values"][:, place][rows], float)

    def _place(self, metric: str) -> int | None:
        """Returns a metric's place among a reading's values, whatever this chip calls it."""
        names = list(self.device.metrics)
        spellings = self.vendor.metrics.spellings(metric)
        return next((names.index(name) for name in spellings if name in names), None)

    @cached_property
    def limits(self) -> list[tuple[str, str]]:
        """Each count that the hardware bounds, and the metric that gives the bound over time."""
        return [
            (share.part, share.whole)
            for share in self.vendor.metrics.shares.values()
            if share.grows_with_time and share.part in self and share.whole in self
        ]

    def ran_here(self, devices: Array) -> Array:
        """Returns which commands ran on this GPU, given their `device` column."""
        texts = self.card.index.trace.lists.texts
        return np.asarray(devices == (texts.index(self.label) if self.label in texts else -1))

    @cached_property
    def work(self) -> tuple[Array, Array]:
        """The starts and ends of all its kernels and transfers."""
        commands = self.card.index.trace.table("commands")
        rows = self.ran_here(commands["device"]) & (commands["purpose"] != Purpose.SYNCHRONISE)
        return commands["start"][rows], commands["end"][rows]

    def touched(self, starts: Array, ends: Array) -> tuple[Array, Array]:
        """Returns for each span the first reading that may hold part of it, and the first after."""
        return (
            np.searchsorted(self.ends, starts - MARGIN_NS, "right"),
            np.searchsorted(self.starts, ends + MARGIN_NS, "left"),
        )

    def touching(self, starts: Array, ends: Array) -> Array:
        """Returns, for each reading, how many of these spans it may hold a part of."""
        size = len(self.table) + 1
        firsts, lasts = (np.bincount(rows, minlength=size) for rows in self.touched(starts, ends))
        return np.asarray(np.cumsum(firsts - lasts)[:-1])

    @cached_property
    def commands_touching(self) -> Array:
        return self.touching(*self.work)

    @cached_property
    def other_processes(self) -> int:
        """How many processes had a context on the device, apart from the session's."""
        index, seen = self.card.index, set(self.device.pids)
        if known := seen & {thread.pid for thread in index.tasks}:
            return len(seen - known)
        # In a container the driver numbers processes differently.
        return max(len(seen) - len({thread.pid for thread in index.trace.lists.threads}), 0)

    @cached_property
    def is_shared(self) -> bool:
        """Whether another process was seen to work: in readings that no traced command explains."""
        active, cycles, _ = self.vendor.metrics.shares["active_sms"]
        if not (self.other_processes and active in self and cycles in self):
            return False
        is_active = self[active] > _LEAST_ACTIVITY * self[cycles]
        return int((is_active & (self.commands_touching == 0)).sum()) >= _FEWEST_STRAYS


def of_card(card: Card) -> list[Readings]:
    if Readings not in card.remembered:
        card.remembered[Readings] = list(_of_card(card))
    found: list[Readings] = card.remembered[Readings]
    return found


def _of_card(card: Card) -> Iterator[Readings]:
    if not ((gpu := card.index.summary.gpu) and (vendor := vendors.named(gpu.vendor))):
        return
    labels = {uuid: label for label, uuid in card.index.trace.lists.gpus.items()}
    names = [device.name for device in gpu.devices]
    for number, device in enumerate(gpu.devices):
        if device.metrics:
            # OpenCL gives only a device's name, which says nothing if two have it.
            by_name = device.name
            if names.count(device.name) > 1:
                by_name += f" (GPU {number})"
            table = card.index.gpu_readings(number, device)
            if len(table):
                yield Readings(card, vendor, device, labels.get(device.uuid, by_name), table)


def running_ns(starts: Array, ends: Array, times: Array) -> Array:
    """Returns, for each time, how long these spans had lasted by then, all together."""
    sums = []
    for edges in (np.sort(starts), np.sort(ends)):
        passed = np.searchsorted(edges, times)
        sums.append(passed * times - np.append(0, np.cumsum(edges))[passed])
    return np.asarray(sums[0] - sums[1])
