"""Says when an event's samples or counts cover only a part of what happened."""

from collections.abc import Iterator

from cardprof.analysis.table import percent
from cardprof.common.text import counted
from cardprof.results.index.summary import UNSAMPLED, EventSummary, Summary

_LEAST_SHORTFALL, _FEWEST_PERIODS = 0.1, 50


def unsampled(event: EventSummary) -> Iterator[str]:
    """Yields a note if some of the event's rows stand for time that has no samples."""
    if event.unsampled:
        yield (
            f"{percent(event.unsampled / event.samples)} of {event.name} is {UNSAMPLED}: time that "
            f"threads are known to have run without a sample. It counts as "
            f"{counted(event.unsampled, 'sample')}, which were not taken."
        )


def shortfall(event: EventSummary, lost: int, summary: Summary) -> Iterator[str]:
    """Yields a note if much of what the event counted is in no sample."""
    period = event.period or event.weight / max(event.samples, 1)
    if event.is_time and event.frequency_hz:
        period = 1e9 / event.frequency_hz
    if not (event.total and period):
        return
    whole = event.total.value * event.total.measured_share
    missing = whole - event.weight - lost * period
    if missing < max(_LEAST_SHORTFALL * whole, _FEWEST_PERIODS * period):
        return
    fact = f"{percent(missing / whole)} of what {event.name} counted is in no sample"
    tasks = summary.task_count
    is_made_up_for = event.unsampled or (summary.samples_cpus and event is summary.events[0])
    if event.lost is None:
        yield (
            f"{fact}. Linux before 6.0 cannot count all the samples that it drops, so how much of "
            f"that was lost is unknown. A {'longer period' if event.period else 'lower -F'} loses "
            "fewer."
        )
    elif tasks * period >= missing / 2 and not is_made_up_for:
        yield (
            f"{fact}: {counted(tasks, 'thread')} ran, and the last, unfinished period of each "
            "gives no sample. --all has no such gaps, and a "
            f"{'shorter period' if event.period else 'higher -F'} has smaller ones."
        )
    elif event.is_time and not event.counts_more:
        yield f"{fact}. Its timer cannot fire while interrupts are off or a virtual CPU is paused."


def multiplexing(summary: Summary) -> Iterator[str]:
    """Yields notes on the events that had a hardware counter for only part of the time."""
    totals = [(e.name, e.total) for e in summary.events] + [
        (c.name, c.total) for c in summary.counters
    ]
    shares = {name: total.measured_share for name, total in totals if total}
    if partly := [f"{name} {percent(share)}" for name, share in shares.items() if 0 < share < 1]:
        yield (
            "Events took turns on the counters, and their counts are scaled. Time measured: "
            f"{', '.join(partly)}."
        )
    if never := [name for name, share in shares.items() if not share]:
        yield f"No counter was ever free for {', '.join(never)}. Use fewer events, or run longer."
