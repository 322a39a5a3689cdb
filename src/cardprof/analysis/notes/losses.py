"""Notes about the samples and records that a recording lost."""

from collections import Counter
from collections.abc import Iterator

from cardprof.analysis.notes import coverage
from cardprof.analysis.notes.subjects import Note, Subject
from cardprof.analysis.notes.wording import for_each_card, some, was_or_were
from cardprof.analysis.table import percent
from cardprof.common.text import counted
from cardprof.results.index.summary import Summary
from cardprof.results.result import Card, Result
from cardprof.results.trace.notes import on_tally

# A record of any other kind may have been anything, even a piece of code or a pause.
_SUBJECTS_OF_TRACE_LOSSES = {
    **dict.fromkeys(("unfinished", "unfinished_graphs", "untimed"), Subject.COMMANDS),
    **dict.fromkeys(("misused", "unbalanced", "open"), Subject.TASKS),
}


def loss_notes(result: Result) -> list[str]:
    """Returns what sampling and tracing lost."""
    return for_each_card(result, lambda card: (note for _, note in losses_of(card)))


def lost_samples(card: Card, number: int) -> tuple[int | None, int]:
    """Returns how many samples an event lost, if that is known, and a lower bound."""
    if number < len(card.entry.lost):
        return card.entry.lost[number], card.entry.lost[number]
    event = card.index.summary.events[number]
    return event.lost, event.lost_at_least


def losses_of(card: Card) -> Iterator[Note]:
    """Yields each of a card's losses, with the kinds of data that it affects."""
    summary = card.index.summary
    if cause := card.entry.problem or summary.cut_short:
        fact = "The session was cut short" if summary.events else "Nothing was recorded"
        yield Subject.EVERYTHING, f"{fact}: {cause}."
    yield from ((Subject.SAMPLES, note) for note in _of_events(card, is_cut_short=bool(cause)))
    yield from other_losses(summary)


def other_losses(summary: Summary) -> Iterator[Note]:
    """Yields the losses other than an early end, and the samples that Linux counted as lost."""
    if summary.trace_failure:
        yield (
            Subject.EVERYTHING,
            (
                "The trace is left out, with all kernels, calls, tasks and samples of GPUs, "
                f"because {summary.trace_failure}. The result still holds it, and `cardprof "
                "resolve` tries again."
            ),
        )
    if summary.timeless_devices:
        yield (
            Subject.COMMANDS,
            (
                f"The runtime of {some(summary.timeless_devices)} gives no true times for its "
                "commands, so they are left out. `cardprof kernels --api` has their calls."
            ),
        )
    for kind, count in summary.trace_losses.items():
        for note in on_tally(Counter({kind: count})):
            yield _SUBJECTS_OF_TRACE_LOSSES.get(kind, Subject.EVERYTHING), note
    if summary.detached:
        yield (
            Subject.SAMPLES | Subject.SWITCHES,
            (
                f"Linux sampled nothing of {some(summary.detached)}, nor of any child. Sampling "
                "stops at a program that is set-user-ID or set-group-ID, has file capabilities, or "
                "cannot be read. Run a plain copy, or use --all."
            ),
        )
    for note in coverage.multiplexing(summary):
        yield Subject.SAMPLES | Subject.COUNTERS, note
    if summary.lost_switches:
        yield (
            Subject.SWITCHES,
            (
                f"{counted(summary.lost_switches, 'context switch record')} were lost, so busy "
                "time is too low."
            ),
        )
    if summary.lost_of_unknown_event and any(event.lost is None for event in summary.events):
        lost = counted(summary.lost_of_unknown_event, "record")
        yield Subject.SAMPLES | Subject.SWITCHES, f"{lost} of no known event were lost."
    if summary.lost_side_band:  # Every table names processes or threads by these.
        yield (
            Subject.EVERYTHING,
            (
                f"{counted(summary.lost_side_band, 'mapping or task record')} were lost, so some "
                "names may be missing or wrong."
            ),
        )
    if summary.malformed:
        damaged = counted(summary.malformed, "damaged record")
        yield Subject.EVERYTHING, f"{damaged} could not be read."
    if summary.throttles:
        times = counted(summary.throttles, "time")
        yield Subject.SAMPLES, f"Linux throttled sampling {times}. Use a lower -F."


def _of_events(card: Card, is_cut_short: bool) -> Iterator[str]:
    summary = card.index.summary
    for number, event in enumerate(summary.events):
        exact, at_least = lost_samples(card, number)
        if at_least:
            amount = counted(at_least, "sample")
            if exact is None:
                amount = f"At least {amount}"
            share = percent(at_least / (at_least + event.samples - event.unsampled))
            yield f"{amount} of {event.name} ({share}) {was_or_were(at_least)} lost." + (
                ""
                if is_cut_short or event.is_gpu
                else f" A {'longer period' if event.period else 'lower -F'} loses fewer."
            )
        yield from coverage.unsampled(event)
        # With --all, the count includes idle time, which has no samples.
        if not (is_cut_short or summary.throttles or summary.target == "all"):
            yield from coverage.shortfall(event, at_least, summary)
