"""Notes that hold for every table and export of a result: what was lost, and how it ended."""

import signal
from collections.abc import Iterator

from cardprof.analysis.notes import card_context
from cardprof.analysis.notes.losses import loss_notes
from cardprof.analysis.notes.survivors import survivor_notes
from cardprof.analysis.notes.wording import for_each_card
from cardprof.common.text import counted
from cardprof.results.result import Card, Result
from cardprof.results.trace.arrays import within


def recording_notes(result: Result) -> list[str]:
    """Returns all the notes about a recording, without repeats, and with its losses first."""
    return list(dict.fromkeys(loss_notes(result) + for_each_card(result, _of_card)))


def signal_name(number: int) -> str:
    names = {member.value: member.name for member in signal.Signals}
    return f"signal {number} ({names[number]})" if number in names else f"signal {number}"


def _of_card(card: Card) -> Iterator[str]:
    yield from _ending(card)
    yield from card.index.summary.notes
    yield from card.index.summary.call_notes
    yield from card_context.disturbances(card.index.summary)


def _ending(card: Card) -> Iterator[str]:
    summary = card.index.summary
    if summary.stopped_by:
        yield f"The session was ended by {summary.stopped_by}."
    if summary.paused:
        columns = card.index.columns
        count = int(columns["count"][within(summary.paused, columns["time"])].sum())
        yield f"What was recorded during pauses is left out, with {counted(count, 'sample')}."
    yield from survivor_notes(summary.survivors)
    if summary.signal:
        yield f"The program was killed by {signal_name(summary.signal)}."
    elif summary.exit_code:
        yield f"The program exited with status {summary.exit_code}."
