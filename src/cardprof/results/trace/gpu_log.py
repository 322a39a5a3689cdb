"""Reads what only the log of a GPU vendor's API has: devices and samples. See also gpu_calls.py."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Protocol, cast

from cardprof.common import vendors
from cardprof.common.vendors import Vendor
from cardprof.results.trace.arrays import Array, translated
from cardprof.results.trace.context import Context
from cardprof.results.trace.log import NO_NAME
from cardprof.results.trace.records import Fate, Kind


class VendorTrace(Protocol):
    """A vendor's module `trace`. It is given a part of one log's `events` and commands.

    `wrote_format_1` gets the first slice. The others get the rare events and the first calls that
    failed, and in `raw` the first commands that did.
    """

    WITHOUT_ADDRESS: tuple[str, str]  # For `why`: the reason and the fix for samples without one.

    def wrote_format_1(self, events: Array, raw: Array) -> bool:
        """Returns whether its shim wrote this log, which is too old to name its API."""

    def notes(self, context: Context, events: Array, raw: Array) -> Iterable[str]:
        """Returns what went wrong in the process. Each follows the words "Process N"."""

    def losses(self, events: Array) -> Mapping[str, int]:
        """Returns the log's part of `trace_losses` that `notes` has already put into words."""

    def missed_samples(self, events: Array) -> bool:
        """Returns whether a problem kept some of the process's work from being sampled."""


@dataclass
class SampledLog:
    vendor: Vendor
    context: Context
    samples: Array
    tallies: Array  # Its events of Kind.SAMPLED.
    devices: Array  # For each of `samples`, as the table of commands has them.
    is_whole: bool  # Every context was sampled, from its start to its end.


def reader(vendor: Vendor) -> VendorTrace:
    return cast(VendorTrace, vendor.module("trace"))


def vendor_of(api: str, events: Array, raw: Array) -> Vendor | None:
    """Returns the vendor whose API wrote a log, or None for an API that is no vendor's."""
    if api:
        return vendors.of_api(api)
    return next((v for v in vendors.every() if reader(v).wrote_format_1(events, raw)), None)


class Gpus:
    """One log's devices."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._labels: dict[int, int] = {}  # As the numbers of texts, by the log's numbers.
        self._missed: set[int] = set()

    def add(self, events: Array) -> None:
        """Takes those of these rare events that describe devices."""
        log, number = self._context.log, self._context.number
        described = events[events["kind"] == Kind.DEVICE]
        for device, name, uuid in sorted(described[["value", "name", "detail"]].tolist()):
            self._labels[device] = number.text(number.gpu(log.text(name, NO_NAME), log.text(uuid)))
            log.came_late |= device in self._missed

    def labels(self, devices: Array) -> Array:
        return translated(devices, self._label)

    def _label(self, device: int) -> int:
        if device not in self._labels:
            self._missed.add(device)
        return self._labels.get(device) or self._context.number.text(f"GPU {device}")


def sampled(vendor: Vendor, context: Context, events: Array, gpus: Gpus) -> SampledLog | None:
    """Returns the log's samples, or None if nothing tried to sample its process."""
    samples = context.log.take_samples()
    is_sound = context.is_plausible(samples["read"]) & (samples["count"] > 0)
    context.log.tally["damaged"] += int((~is_sound).sum())
    samples, tallies = samples[is_sound], events[events["kind"] == Kind.SAMPLED]
    has_problem = reader(vendor).missed_samples(events)
    if not (len(tallies) or len(samples) or has_problem):
        return None
    began, ended = ((tallies["type"] == fate).sum() for fate in (Fate.BEGAN, Fate.ENDED))
    is_whole = bool(began == ended and not has_problem and not context.log.totals.dropped)
    return SampledLog(vendor, context, samples, tallies, gpus.labels(samples["device"]), is_whole)
