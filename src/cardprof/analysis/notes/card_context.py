"""Describes the card, and the load that may have disturbed a session."""

from collections.abc import Iterator

import msgspec

from cardprof.analysis.table import Row, percent
from cardprof.common.text import counted
from cardprof.results.index.summary import Summary

_DISTURBING_SHARE = 0.25  # Of all CPUs.
_DISTURBING_STOLEN_SHARE = 0.05
_SCARCE_MEMORY_SHARE = 0.05
_SHORTEST_WATCH_NS = 500_000_000  # Linux tells CPU time in steps of 10 ms.


def as_row(summary: Summary) -> Row | None:
    """Returns the card's hardware and load as `info` gives them in JSON, if they were recorded."""
    if not (context := summary.context):
        return None
    others = [dict(zip(("process", "pid", "cpu_ns"), o, strict=True)) for o in context.others]
    return {"cpus": summary.cpus, **msgspec.structs.asdict(context), "others": others}


def described(summary: Summary) -> Iterator[str]:
    if not (context := summary.context):
        return
    numbers = {"socket": context.sockets, "core": context.cores, "NUMA node": context.numa_nodes}
    parts = [context.model, *(counted(number, noun) for noun, number in numbers.items() if number)]
    if context.highest_mhz:
        frequencies = dict.fromkeys(f"{n:,}" for n in (context.lowest_mhz, context.highest_mhz))
        parts.append(f"{' to '.join(frequencies)} MHz")
    parts.append(
        f"{context.memory_bytes / 2**30:,.1f} GiB of memory, of which at least "
        f"{context.least_available_bytes / 2**30:,.1f} stayed available"
    )
    yield f"The card: {', '.join(filter(None, parts))}."
    if 0 < context.allowed_cpus < summary.cpus:
        yield f"The program was allowed only {counted(context.allowed_cpus, 'CPU')}."
    if context.watched_ns >= _SHORTEST_WATCH_NS and summary.target != "all":
        yield f"Other processes kept {context.others_cpu_ns / context.watched_ns:.2f} CPUs busy."


def disturbances(summary: Summary, has_siblings: bool = False) -> Iterator[str]:
    """Yields a note for each kind of load that was high enough to disturb the run.

    A rank that `has_siblings` cannot tell them from other processes.
    """
    context = summary.context
    if not context or context.watched_ns < _SHORTEST_WATCH_NS or not summary.cpus:
        return
    capacity_ns = context.watched_ns * summary.cpus
    if (share := context.others_cpu_ns / capacity_ns) >= _DISTURBING_SHARE and not has_siblings:
        names = ", ".join(f"{name} ({pid})" for name, pid, _ in context.others)
        yield (
            f"Other processes used {percent(min(share, 1))} of the card's CPU time, which may "
            "have disturbed the run" + (f": {names}." if names else ".")
        )
    if (share := context.stolen_ns / capacity_ns) >= _DISTURBING_STOLEN_SHARE:
        yield f"The hypervisor took {percent(share)} of the card's CPU time."
    if context.least_available_bytes < _SCARCE_MEMORY_SHARE * context.memory_bytes:
        yield f"Available memory fell to {context.least_available_bytes >> 20:,} MiB."
