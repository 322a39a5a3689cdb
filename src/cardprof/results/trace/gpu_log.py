"""Reads what only the log of a GPU vendor's API has: numbered calls, devices and samples."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Protocol, cast

import numpy as np

from cardprof.common import vendors
from cardprof.common.vendors import Vendor
from cardprof.proto.raw_pb2 import Trace
from cardprof.results.trace.arrays import Array, translated
from cardprof.results.trace.context import Context
from cardprof.results.trace.log import NO_NAME
from cardprof.results.trace.records import CallType, Fate, Kind


class VendorTrace(Protocol):
    """A vendor's module `trace`. `events` and `raw` are one log's events and commands."""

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


def devices(context: Context, events: Array) -> dict[int, int]:
    """Returns each device's label, as the number of a text, by the log's number for the device."""
    labels = {}
    described = events[events["kind"] == Kind.DEVICE]
    for number, name, uuid in sorted(described[["value", "name", "detail"]].tolist()):
        label = context.number.gpu(context.log.text(name, NO_NAME), context.log.text(uuid))
        labels[number] = context.number.text(label)
    return labels


def labelled(context: Context, labels: dict[int, int], numbers: Array) -> Array:
    """Returns the label for each of these numbers of devices."""
    return translated(numbers, lambda n: labels.get(n) or context.number.text(f"GPU {n}"))


def join(context: Context, events: Array, tids: Array, raw: Array) -> Array:
    """Returns the row of each command's call among the events, or -1.

    It also gives each command the thread and time of that call, or else its process and its start.
    """
    rows = np.full(len(raw), -1)
    calls = np.flatnonzero(events["kind"] == Kind.CALL)
    calls = calls[np.argsort(events["more"][calls], kind="stable")]
    numbers = events["more"][calls]
    raw["tid"] = tids[0] if len(tids) else context.log.totals.pid
    raw["enqueued"] = np.where(raw["start"] > 0, raw["start"], raw["seen"])
    if len(calls):
        places = np.minimum(np.searchsorted(numbers, raw["correlation"]), len(calls) - 1)
        is_found = numbers[places] == raw["correlation"]
        rows[is_found] = calls[places[is_found]]
        raw["tid"][is_found] = tids[rows[is_found]]
        raw["enqueued"][is_found] = events["time"][rows[is_found]] + context.start_ns
    raw["queued"] = raw["submitted"] = raw["enqueued"]
    return rows


def count_unfinished(context: Context, events: Array, tids: Array, raw: Array) -> None:
    """Tallies the calls whose commands the process took with it. `raw` has been joined.

    Calls before the last complete collection are settled: a copy among them that has no command had
    no bytes. A graph or a batch has any number of commands, so those calls are counted apart.
    """
    is_call = events["kind"] == Kind.CALL
    calls, call_tids = events[is_call], tids[is_call]
    collected_ns = events["time"][events["kind"] == Kind.COLLECTED].max(initial=-1)
    is_unsettled = calls["value"] - context.start_ns >= collected_ns
    has_nothing = ~np.isin(calls["more"], raw["correlation"])
    is_launch = calls["type"] == CallType.MAKES_COMMAND
    is_transfer = (calls["type"] == CallType.MAY_MAKE_COMMAND) & is_unsettled
    context.log.tally["unfinished"] += int((has_nothing & (is_launch | is_transfer)).sum())

    # A thread's commands arrive in order, so only its last batch to arrive can be incomplete.
    is_batch = (calls["type"] == CallType.MAKES_COMMANDS) & is_unsettled
    for tid in np.unique(call_tids[is_batch]).tolist():
        last_arrived = raw["correlation"][raw["tid"] == tid].max(initial=0)
        may_lack = has_nothing | (calls["more"] == last_arrived)
        context.log.tally["unfinished_graphs"] += int(
            (is_batch & may_lack & (call_tids == tid)).sum()
        )


def sampled(
    vendor: Vendor, context: Context, events: Array, labels: dict[int, int]
) -> SampledLog | None:
    """Returns the log's samples, or None if nothing tried to sample its process."""
    samples, _ = context.log.take(Trace.SAMPLES)
    is_sound = context.is_plausible(samples["read"]) & (samples["count"] > 0)
    context.log.tally["damaged"] += int((~is_sound).sum())
    samples, tallies = samples[is_sound], events[events["kind"] == Kind.SAMPLED]
    has_problem = reader(vendor).missed_samples(events)
    if not (len(tallies) or len(samples) or has_problem):
        return None
    began, ended = ((tallies["type"] == fate).sum() for fate in (Fate.BEGAN, Fate.ENDED))
    is_whole = bool(began == ended and not has_problem and not context.log.totals.dropped)
    sample_devices = labelled(context, labels, samples["device"])
    return SampledLog(vendor, context, samples, tallies, sample_devices, is_whole)
