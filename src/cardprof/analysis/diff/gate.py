"""Decides whether a comparison passes `diff --fail-above`.

A run that crashed early, or lost its data, looks faster than it is. So a comparison passes only if
both runs are whole, and no row grew.
"""

import signal
from collections import Counter
from collections.abc import Callable, Iterator

from cardprof.analysis.notes.losses import lost_samples
from cardprof.analysis.notes.recording import signal_name
from cardprof.analysis.notes.wording import for_each_card, quoted_path, some
from cardprof.analysis.select.selection import Selection, select
from cardprof.analysis.select.spans import chosen_cards
from cardprof.analysis.table import Table, Unit, percent
from cardprof.analysis.trace import kernels
from cardprof.common.text import counted
from cardprof.results.result import Card, Result

# A side may lose half the limit, but within these bounds.
_LEAST_TOLERATED_LOSS, _MOST_TOLERATED_LOSS = 0.01, 0.05
_TOLERATED_DIFFERENCE_IN_LENGTH = 0.05
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL)
_LOST_COMMAND_KINDS = ("dropped", "dropped_commands", "damaged", "unfinished", "untimed")
_UNCOUNTED_LOSS_KINDS = ("unreadable_logs", "untraced_processes", "unfinished_graphs")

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
            yield from losses(card, tolerated)

    reasons = [
        f"{quoted_path(result)} cannot pass --fail-above: {', and '.join(found)}"
        for result in (before, after)
        if (found := for_each_card(result, faults))
    ]
    if not reasons and _stopped_by(before) != _stopped_by(after):
        reasons.append(
            f"the runs cannot pass --fail-above, because they ended differently: "
            f"{_how_it_ended(before)}, but {_how_it_ended(after)}"
        )
    return reasons


def _bad_ending(card: Card) -> Iterator[str]:
    """A program that the session stopped may exit with any status, but must not crash."""
    summary = card.index.summary
    cause = card.entry.problem or summary.cut_short
    if not summary.events:
        yield f"nothing was recorded ({cause})" if cause else "nothing was recorded"
    elif cause:
        yield f"the session was cut short ({cause})"
    if summary.signal and not (summary.stopped_by and summary.signal in _STOP_SIGNALS):
        yield f"the program was killed by {signal_name(summary.signal)}"
    elif summary.exit_code and not summary.stopped_by:
        yield f"the program exited with status {summary.exit_code}"


def _sample_losses(card: Card, event: str, tolerated: float) -> Iterator[str]:
    summary = card.index.summary
    for number, sampled in enumerate(summary.events):
        _, lost = lost_samples(card, number)
        if sampled.name == event and lost > tolerated * (lost + sampled.samples):
            share = percent(lost / (lost + sampled.samples))
            yield f"{share} of the samples were lost, which could hide a change"


def _unsampled_programs(result: Result) -> set[str]:
    """A helper that is set-user-ID in both runs is no reason to fail every comparison."""
    return {program for card in result.cards for program in card.index.summary.detached}


def _trace_losses(card: Card, tolerated: float) -> Iterator[str]:
    """A lost record may have been of any kind, so each counts as a launch."""
    losses = Counter(card.index.summary.trace_losses)
    if card.index.summary.stopped_by:  # Whatever was under way at the stop had no time to finish.
        del losses["unfinished"], losses["unfinished_graphs"]
    lost = sum(losses[kind] for kind in _LOST_COMMAND_KINDS)
    if any(losses[kind] for kind in _UNCOUNTED_LOSS_KINDS):
        yield "the trace lost an unknown number of launches"
    kept = len(kernels.launches(card)["start"])
    if lost > tolerated * (lost + kept):
        yield f"the trace lost {counted(lost, 'record')}, which could hide a change"


def _stopped_by(result: Result) -> list[str]:
    return sorted({card.index.summary.stopped_by for card in result.cards} - {""})


def _how_it_ended(result: Result) -> str:
    if causes := _stopped_by(result):
        return f"{quoted_path(result)} was ended by {' and '.join(causes)}"
    return f"{quoted_path(result)} ran to its end"


def _unequal_lengths(before: Result, after: Result) -> list[str]:
    """Of two runs that were stopped, the one that was stopped sooner has less of everything."""
    if not _stopped_by(before):
        return []
    first, second = (
        max(card.index.summary.duration_ns for card in result.cards) / 1e9
        for result in (before, after)
    )
    if abs(second - first) <= _TOLERATED_DIFFERENCE_IN_LENGTH * first:
        return []
    return [
        f"the runs cannot pass --fail-above with --absolute, because they were stopped after "
        f"different times, {first:.2f} s and {second:.2f} s"
    ]
