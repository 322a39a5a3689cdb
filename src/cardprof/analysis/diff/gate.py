"""Decides whether a comparison passes `diff --fail-above`.

A run that crashed early, or lost its data, looks faster than it is. So a comparison passes only if
both runs are whole, and no row grew.
"""

from collections.abc import Callable, Iterator

from cardprof.analysis.notes.losses import lost_samples
from cardprof.analysis.notes.recording import failure_of
from cardprof.analysis.notes.wording import for_each_card, quoted_path, some
from cardprof.analysis.select.selection import Selection, select
from cardprof.analysis.select.spans import chosen_cards
from cardprof.analysis.table import Table, Unit, percent
from cardprof.analysis.trace import trace_cells
from cardprof.common.text import counted
from cardprof.results.index.summary import Windows
from cardprof.results.result import Card, Result
from cardprof.results.trace import device_time
from cardprof.results.trace.notes import lost_commands

# A side may lose half the limit, but within these bounds.
_LEAST_TOLERATED_LOSS, _MOST_TOLERATED_LOSS = 0.01, 0.05
_TOLERATED_DIFFERENCE_IN_LENGTH = 0.05

# Says what a card lost of the compared data, if that is more than the given share.
_Losses = Callable[[Card, float], Iterator[str]]


def of_samples(
    table: Table, before: Result, after: Result, selection: Selection, limit: float
) -> list[str]:
    """Returns the reasons why a table of `diff.diff` fails."""
    selected = select(before, Selection(event=selection.event))
    is_shares = any(c.key == "change" and c.unit == Unit.CHANGE for c in table.columns)

    def losses(card: Card, tolerated: float) -> Iterator[str]:
        if not selected.derived:
            yield from _sample_losses(card, selected.event, tolerated)
            return
        yield from _trace_losses(card, tolerated)
        if not selected.derived.is_exact and (events := card.index.summary.events):
            yield from _sample_losses(card, events[0].name, tolerated)

    reasons = _incomplete(before, after, selection, limit, losses)
    if programs := sorted(_unsampled_programs(before) ^ _unsampled_programs(after)):
        reasons.append(
            "the runs cannot pass --fail-above, because in one of them Linux sampled nothing of "
            + some(programs)
        )
    if not (is_shares or reasons):
        reasons += _unequal_lengths(before, after)
    return reasons + _growth(table, "change" if is_shares else "relative_change", limit)


def of_launches(
    table: Table, before: Result, after: Result, selection: Selection, limit: float
) -> list[str]:
    """Returns the reasons why a table of `diff.launches` fails."""
    reasons = _incomplete(before, after, selection, limit, _trace_losses)
    return reasons + _growth(table, "relative_change", limit)


def _growth(table: Table, key: str, limit: float) -> list[str]:
    """A new row has no relative change, and exceeds any limit."""
    grown = [r for r in table.rows if r["significant"] and (r[key] is None or r[key] > limit)]
    return [f"{counted(len(grown), 'row')} grew by more than {limit * 100:g}%"] if grown else []


def _incomplete(
    before: Result, after: Result, selection: Selection, limit: float, losses: _Losses
) -> list[str]:
    tolerated = min(max(limit / 2, _LEAST_TOLERATED_LOSS), _MOST_TOLERATED_LOSS)

    def faults(card: Card) -> Iterator[str]:
        if any(card is chosen for chosen in chosen_cards(card.result, selection)):
            yield from _bad_ending(card)
            if windows := card.index.summary.windows:
                yield from _missing_windows(windows, tolerated)
            yield from losses(card, tolerated)

    reasons = [
        f"{quoted_path(result)} cannot pass --fail-above: {', and '.join(found)}"
        for result in (before, after)
        if (found := for_each_card(result, faults))
    ]
    reasons += [
        f"{quoted_path(result)} cannot pass --fail-above: the host's command exited with {status}"
        for result in (before, after)
        if (status := result.folder.manifest.host_status)
    ]
    if not reasons and _stopped_by(before) != _stopped_by(after):
        reasons.append(
            f"the runs cannot pass --fail-above, because they ended differently: "
            f"{_how_it_ended(before)}, but {_how_it_ended(after)}"
        )
    return reasons


def _bad_ending(card: Card) -> Iterator[str]:
    summary = card.index.summary
    cause = card.entry.problem or summary.cut_short
    if not summary.events:
        yield f"nothing was recorded ({cause})" if cause else "nothing was recorded"
    elif cause:
        yield f"the session was cut short ({cause})"
    if failure := failure_of(summary.signal, summary.exit_code, bool(summary.stopped_by)):
        yield failure


def _sample_losses(card: Card, event: str, tolerated: float) -> Iterator[str]:
    summary = card.index.summary
    for number, sampled in enumerate(summary.events):
        _, lost = lost_samples(card, number)
        if sampled.name == event and lost > tolerated * (lost + sampled.samples):
            share = percent(lost / (lost + sampled.samples))
            yield f"{share} of the samples were lost, which could hide a change"
    if summary.throttles > tolerated * summary.samples:  # Each time costs at least one sample.
        times = counted(summary.throttles, "time")
        yield f"Linux throttled the sampling {times}, which could hide a change; use a lower -F"


def _unsampled_programs(result: Result) -> set[str]:
    """A helper that is set-user-ID in both runs is no reason to fail every comparison."""
    return {program for card in result.cards for program in card.index.summary.detached}


def _trace_losses(card: Card, tolerated: float) -> Iterator[str]:
    summary = card.index.summary
    if summary.windows:
        lost, kept = summary.windows.lost_commands, 0
        if any(event.name == device_time.EVENT for event in summary.derived):
            kept = card.derived(device_time.EVENT).index.summary.samples
    else:
        lost = lost_commands(summary.trace_losses, bool(summary.stopped_by))
        kept = len(trace_cells.LAUNCHES(card)["start"])
    if lost is None:
        yield "the trace lost an unknown number of launches"
    elif lost > tolerated * (lost + kept):
        yield f"the trace lost {counted(lost, 'record')}, which could hide a change"


def _missing_windows(windows: Windows, tolerated: float) -> Iterator[str]:
    whole_ms = windows.missing_ms + windows.recorded_ms
    if windows.failure:
        yield windows.failure
    if windows.ends_early:
        yield "a session's windows stop before its end; query with --until to leave that time out"
    elif windows.missing_ms > tolerated * whole_ms:
        yield (
            f"windows are missing for {percent(windows.missing_ms / whole_ms)} of the time, which "
            "could hide a change"
        )


def _stopped_by(result: Result) -> list[str]:
    return sorted({card.index.summary.stopped_by for card in result.cards} - {""})


def _how_it_ended(result: Result) -> str:
    if causes := _stopped_by(result):
        return f"{quoted_path(result)} was ended by {' and '.join(causes)}"
    return f"{quoted_path(result)} ran to its end"


def _unequal_lengths(before: Result, after: Result) -> list[str]:
    """Of two runs that were stopped, the one that was stopped sooner has less of everything."""
    summaries = [card.index.summary for result in (before, after) for card in result.cards]
    is_part = any(summary.windows and summary.windows.is_part for summary in summaries)
    if not (_stopped_by(before) or is_part):
        return []
    first, second = _length_s(before), _length_s(after)
    if abs(second - first) <= _TOLERATED_DIFFERENCE_IN_LENGTH * first:
        return []
    cause = "their windows cover" if is_part else "they were stopped after"
    return [
        f"the runs cannot pass --fail-above with --absolute, because {cause} different times, "
        f"{first:.2f} s and {second:.2f} s"
    ]


def _length_s(result: Result) -> float:
    """A query's cards are added up, since its two sides may have different numbers of them."""
    summaries = [card.index.summary for card in result.cards]
    windows_ms = sum(summary.windows.recorded_ms for summary in summaries if summary.windows)
    return windows_ms / 1e3 or max(summary.duration_ns for summary in summaries) / 1e9
