"""Notes about the samples and records that a recording lost."""

from collections import Counter
from collections.abc import Iterator

from cardprof.analysis.notes import coverage
from cardprof.analysis.notes.wording import for_each_card, some, was_or_were
from cardprof.analysis.table import percent
from cardprof.common.text import counted
from cardprof.results.result import Card, Result
from cardprof.results.trace.notes import on_tally


def loss_notes(result: Result) -> list[str]:
    """Returns what sampling and tracing lost."""
    return for_each_card(result, _losses)


def lost_samples(card: Card, number: int) -> tuple[int | None, int]:
    """Returns how many samples an event lost, if that is known, and a lower bound."""
    if number < len(card.entry.lost):
        return card.entry.lost[number], card.entry.lost[number]
    event = card.index.summary.events[number]
    return event.lost, event.lost_at_least


def _losses(card: Card) -> Iterator[str]:
    summary = card.index.summary
    if cause := card.entry.problem or summary.cut_short:
        yield (
            f"The session was cut short: {cause}."
            if summary.events
            else f"Nothing was recorded: {cause}."
        )
    for number, event in enumerate(summary.events):
        exact, at_least = lost_samples(card, number)
        if at_least:
            amount = counted(at_least, "sample")
            if exact is None:
                amount = f"At least {amount}"
            share = percent(at_least / (at_least + event.samples))
            yield f"{amount} of {event.name} ({share}) {was_or_were(at_least)} lost." + (
                ""
                if cause or event.is_gpu
                else f" A {'longer period' if event.period else 'lower -F'} loses fewer."
            )
        # With --all, the count includes idle time, which has no samples.
        if not (cause or summary.throttles or summary.target == "all"):
            yield from coverage.shortfall(event, at_least, summary.task_count)
    if summary.timeless_devices:
        yield (
            f"The runtime of {some(summary.timeless_devices)} gives no true times for its "
            "commands, so they are left out. `cardprof kernels --api` has their calls."
        )
    yield from on_tally(Counter(summary.trace_losses))
    if summary.detached:
        yield (
            f"Linux sampled nothing of {some(summary.detached)}, nor of any child. Sampling stops "
            "at a program that is set-user-ID or set-group-ID, has file capabilities, or cannot "
            "be read. Run a plain copy, or use --all."
        )
    yield from coverage.multiplexing(summary)
    if summary.lost_switches:
        yield (
            f"{counted(summary.lost_switches, 'context switch record')} were lost, so busy time "
            "is too low."
        )
    if summary.lost_of_unknown_event and any(event.lost is None for event in summary.events):
        yield f"{counted(summary.lost_of_unknown_event, 'record')} of no known event were lost."
    if summary.lost_side_band:
        yield (
            f"{counted(summary.lost_side_band, 'mapping or task record')} were lost, so some "
            "names may be missing or wrong."
        )
    if summary.malformed:
        yield f"{counted(summary.malformed, 'damaged record')} could not be read."
    if summary.throttles:
        yield f"Linux throttled sampling {counted(summary.throttles, 'time')}. Use a lower -F."
