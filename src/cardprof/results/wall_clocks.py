"""Puts cards that no host has timed on one timeline, by their wall clocks."""

from collections.abc import Sequence

from cardprof.results.clock import ClockFit
from cardprof.results.index.summary import Summary


def machine_of(summary: Summary) -> str:
    """Returns what the cards with one monotonic clock have in common."""
    return summary.boot or f"{summary.hostname} {round(summary.wall_offset_ns / 1e9)}"


def fits(summaries: Sequence[Summary]) -> list[ClockFit]:
    """Returns each card's fit. Cards of one machine share theirs, so they are exactly aligned."""
    by_machine: dict[str, Summary] = {}
    for summary in summaries:
        by_machine.setdefault(machine_of(summary), summary)
    known = [each.start_ns + each.wall_offset_ns for each in summaries if each.wall_offset_ns]
    found = []
    for summary in summaries:
        first = by_machine[machine_of(summary)]
        if summary.wall_offset_ns:
            found.append(ClockFit(0, first.wall_offset_ns))
        else:  # An import may have no wall clock. It starts with the earliest of the others.
            found.append(ClockFit(summary.start_ns, min(known, default=0)))
    return found
