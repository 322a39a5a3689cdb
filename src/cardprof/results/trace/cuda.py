"""What a CUDA log needs beyond any other: its commands joined with their calls, and its notes."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from cardprof.common import cupti
from cardprof.common.text import counted
from cardprof.proto.raw_pb2 import Trace
from cardprof.results.trace.arrays import Array, translated
from cardprof.results.trace.context import Context
from cardprof.results.trace.errors import error_name, is_fault
from cardprof.results.trace.log import NO_NAME
from cardprof.results.trace.records import Fate, Kind, Problem, Purpose
from cardprof.symbols.naming.demangle import kernel_name

_MOST_SUSPECTS = 3


@dataclass
class SampledLog:
    context: Context
    samples: Array
    tallies: Array  # Its events of Kind.SAMPLED.
    devices: Array  # For each of `samples`, as the table of commands has them.
    is_whole: bool  # Every context was sampled, from its start to its end.


def is_cuda(events: Array, raw: Array) -> bool:
    """Only the CUDA shim numbers its calls, and leaves the time of enqueuing to them."""
    is_numbered = events["more"][events["kind"] == Kind.CALL].any()
    return bool(is_numbered or raw["correlation"].any())


def devices(context: Context, events: Array) -> dict[int, int]:
    """By the log's number for each, the text that is its label. It is the same in every log."""
    labels = {}
    described = events[events["kind"] == Kind.DEVICE]
    for number, name, uuid in sorted(described[["value", "name", "detail"]].tolist()):
        label = context.number.gpu(context.log.text(name, NO_NAME), context.log.text(uuid))
        labels[number] = context.number.text(label)
    return labels


def join(context: Context, events: Array, tids: Array, raw: Array) -> None:
    """Gives each command the thread and time of its call, or else its process and its start."""
    calls = np.flatnonzero(events["kind"] == Kind.CALL)
    calls = calls[np.argsort(events["more"][calls], kind="stable")]
    numbers = events["more"][calls]
    raw["tid"] = tids[0] if len(tids) else context.log.totals.pid
    raw["enqueued"] = np.where(raw["start"] > 0, raw["start"], raw["seen"])
    if len(calls):
        places = np.minimum(np.searchsorted(numbers, raw["correlation"]), len(calls) - 1)
        is_found = numbers[places] == raw["correlation"]
        raw["tid"][is_found] = tids[calls[places[is_found]]]
        raw["enqueued"][is_found] = events["time"][calls[places[is_found]]] + context.start_ns
    raw["queued"] = raw["submitted"] = raw["enqueued"]
    if not context.log.totals.dropped:
        launches = numbers[events["type"][calls] == 1]
        context.log.tally["unfinished"] += int((~np.isin(launches, raw["correlation"])).sum())


def sampled(context: Context, events: Array, labels: dict[int, int]) -> SampledLog | None:
    samples, _ = context.log.take(Trace.SAMPLES)
    is_sound = context.is_plausible(samples["read"]) & (samples["count"] > 0)
    context.log.tally["damaged"] += int((~is_sound).sum())
    samples, tallies = samples[is_sound], events[events["kind"] == Kind.SAMPLED]
    has_problem = (events["type"][events["kind"] == Kind.PROBLEM] != Problem.DROPPED).any()
    if not (len(tallies) or len(samples) or has_problem):
        return None
    began, ended = ((tallies["type"] == fate).sum() for fate in (Fate.BEGAN, Fate.ENDED))
    is_whole = bool(began == ended and not has_problem and not context.log.totals.dropped)
    return SampledLog(
        context, samples, tallies, labelled(context, labels, samples["device"]), is_whole
    )


def labelled(context: Context, labels: dict[int, int], numbers: Array) -> Array:
    return translated(numbers, lambda n: labels.get(n) or context.number.text(f"GPU {n}"))


def notes(context: Context, events: Array, raw: Array) -> Iterator[str]:
    """Each follows the words "Process N"."""
    problems = events[events["kind"] == Kind.PROBLEM]
    for kind, status, more in dict.fromkeys(problems[["type", "detail", "name"]].tolist()):
        match kind:
            case Problem.NO_CUPTI:
                yield f"used CUDA, which was not traced: {cupti.missing(context.log.text(more))}"
            case Problem.VERSION:
                yield f"used CUDA, which was not traced: {cupti.unsupported(status)}"
            case Problem.TRACING:
                yield f"used CUDA, which was not traced to its end: {cupti.problem(status)}"
            case Problem.SAMPLING:
                yield f"was traced, but not sampled on the GPU: {cupti.problem(status)}"
            case Problem.TAKEN:
                yield (
                    "had a CUDA context that was traced but not sampled, since a GPU samples one "
                    "at a time; run that part first, by itself, or on a GPU of its own"
                )
            case Problem.RIVAL:
                yield (
                    "started another CUPTI client, such as torch's profiler, which was refused "
                    "because CUPTI serves only one, and so has no GPU data; switch it off, or "
                    "leave it CUPTI with --no-inject"
                )
    if dropped := int(problems["detail"][problems["type"] == Problem.DROPPED].sum()):
        yield f"lost {counted(dropped, 'GPU command')}, for which CUPTI had no room"
    yield from _fault(context, events, raw)


def _fault(context: Context, events: Array, raw: Array) -> Iterator[str]:
    calls = events[(events["kind"] == Kind.CALL) & (events["detail"] < 0)]
    if not (faults := [call for call in calls[:1000] if is_fault(int(call["detail"]))]):
        return
    first = min(faults, key=lambda call: int(call["time"]))
    unfinished = raw[(raw["status"] != 0) & (raw["purpose"] == Purpose.KERNEL)]
    unfinished = unfinished[np.argsort(unfinished["enqueued"], kind="stable")]
    # A stream runs in order, so only its first unfinished kernel can have been running.
    running = unfinished["name"][np.unique(unfinished["queue"], return_index=True)[1]].tolist()
    names = [kernel_name(context.log.content(n) or b"") for n in dict.fromkeys(running)]
    culprit = f" in {' or '.join(names[:_MOST_SUSPECTS])}" if names else ""
    yield (
        f"had a kernel fault{culprit}: {context.log.text(int(first['name']))} returned "
        f"{error_name(int(first['detail']))} at {int(first['value'] - context.start_ns) / 1e9:.3f} "
        "s. What ended before it is kept; `compute-sanitizer` can find the line"
    )
