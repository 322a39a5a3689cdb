"""Turns the problems and faults in the CUDA shim's log into notes."""

import enum
from collections.abc import Iterator

import numpy as np

from cardprof.common.nvidia import cupti
from cardprof.common.text import counted
from cardprof.results.trace.arrays import Array
from cardprof.results.trace.context import Context
from cardprof.results.trace.records import Fate, Kind, Purpose
from cardprof.symbols.naming.demangle import kernel_name
from cardprof.vendors.nvidia.errors import error_name, is_fault

WITHOUT_ADDRESS = (
    "no address: the GPU gives none for the code with which CUPTI times each kernel, nor for the "
    "driver's own kernels, which do copies and fills",
    "nothing can name them; their share grows with the number of launches, and falls with their "
    "length",
)
_MOST_SUSPECTS = 3
_USUALLY_WITHOUT_ADDRESS = 0.25  # At most.


class Problem(enum.IntEnum):
    """The types of Kind.PROBLEM. agent/shims/cuda/library.h defines them."""

    NO_CUPTI = 0
    VERSION = 1
    TRACING = 2
    SAMPLING = 3
    OTHER_CLIENT = 4
    DROPPED = 5
    TAKEN = 6
    START = 7
    TOO_NEW = 8
    TRACED_BEFORE = 9
    MEASURING = 10
    NEVER_IDLE = 11
    UNREAD = 12
    UNMATCHED = 13


_UNTRACED = (Problem.NO_CUPTI, Problem.VERSION, Problem.TRACING, Problem.START, Problem.TOO_NEW)


def wrote_format_1(events: Array, raw: Array) -> bool:
    """Returns whether the log's calls are numbered, as in format 1 only CUDA's were."""
    is_numbered = events["more"][events["kind"] == Kind.CALL].any()
    has_problem = (events["kind"] == Kind.PROBLEM).any()  # Nor did any other shim write these.
    return bool(is_numbered or has_problem or raw["correlation"].any())


def losses(events: Array) -> dict[str, int]:
    problems = events[events["kind"] == Kind.PROBLEM]
    is_untraced = np.isin(problems["type"], _UNTRACED)
    return {
        "dropped_commands": int(problems["detail"][problems["type"] == Problem.DROPPED].sum()),
        "untraced_processes": int(is_untraced.any()),
    }


def missed_samples(events: Array) -> bool:
    problems = events["type"][events["kind"] == Kind.PROBLEM]
    return not np.isin(problems, (Problem.DROPPED, Problem.TRACED_BEFORE)).all()


def notes(context: Context, events: Array, raw: Array) -> Iterator[str]:
    problems = events[events["kind"] == Kind.PROBLEM]
    for kind, status, more in dict.fromkeys(problems[["type", "detail", "name"]].tolist()):
        match kind:
            case Problem.NO_CUPTI:
                cause = cupti.missing(context.log.text(more), driver=status)
                yield f"used CUDA, which was not traced: {cause}"
            case Problem.START:
                yield f"used CUDA, which was not traced: {cupti.problem(status)}"
            case Problem.TOO_NEW:
                yield f"used CUDA, which was not traced: {cupti.too_new(status)}"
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
            case Problem.TRACED_BEFORE if _lacks_many_addresses(events):
                yield (
                    "has GPU samples without an address, because CUPTI gives none in code that it "
                    "first met in or after an earlier session, while it did not sample; start the "
                    "process again, and record gpu-hotspots in its first session"
                )
            case Problem.MEASURING:
                yield f"was traced, but measuring its kernels stopped: {cupti.problem(status)}"
            case Problem.NEVER_IDLE:
                yield (
                    "was traced, but measuring its kernels stopped, because the GPU's earlier work "
                    "did not end; if no kernel waits for another, record with --env "
                    "CUDA_LAUNCH_BLOCKING=1"
                )
            case Problem.UNREAD:
                yield f"lost the counters of some launches: {cupti.problem(status)}"
            case Problem.UNMATCHED:
                yield (
                    f"lost the counters of {status:,} of its launches, because CUPTI measured "
                    "another number of kernels; choose one with --kernel"
                )
            case Problem.OTHER_CLIENT:
                yield (
                    "started another CUPTI client, such as torch's profiler, which was refused "
                    "because CUPTI serves only one, and so has no GPU data; switch it off, or "
                    "record with --no-inject to leave CUPTI to it"
                )
    if dropped := losses(events)["dropped_commands"]:
        yield f"lost {counted(dropped, 'GPU command')}, for which CUPTI had no room"
    yield from _fault(context, events, raw)


def _lacks_many_addresses(events: Array) -> bool:
    tallies = events[events["kind"] == Kind.SAMPLED]
    taken, lacking = (
        tallies["value"][tallies["type"] == fate].sum()
        for fate in (Fate.TAKEN, Fate.WITHOUT_ADDRESS)
    )
    return bool(lacking > _USUALLY_WITHOUT_ADDRESS * taken)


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
