"""The timeline, reduced to the pixels that show it.

A lane's arrays are made when it is first shown. After that, a zoom costs the same whatever the
size of the result.
"""

import itertools
from collections.abc import Sequence

import numpy as np

from cardprof.analysis.select.selection import Selection, select
from cardprof.analysis.select.spans import chosen_cards, to_session_ns
from cardprof.analysis.table import Table
from cardprof.analysis.timeline.lanes import sampled, traced
from cardprof.analysis.timeline.lanes.amounts import Window
from cardprof.analysis.timeline.lanes.lane import Lane
from cardprof.results.result import Card, Result

OVERVIEW = (sampled.OVERVIEW,)
GROUPS = (
    *OVERVIEW,
    *(traced.QUEUES, traced.GPU, traced.CALLS, traced.FRAMES, traced.TASKS, traced.COUNTERS),
    sampled.THREADS,
)
MOST_LANES = 32  # In each group of each card.
_LANE_KEYS = ("card", "process", "thread")


def length_ns(result: Result) -> int:
    """From the session's start to the end of its last card's data."""
    ends = [1]
    for card in (card for card in result.cards if card.index.summary.events):
        own = [card.index.summary.duration_ns, *card.index.columns["time"][-1:] + 1]
        ends.append(int(to_session_ns(card, np.array(own)).max()))
    return max(ends)


class Timeline:
    def __init__(self, result: Result) -> None:
        self._result = result
        self._fixed: dict[str, list[Lane]] = {}
        self._sampled: dict[str, dict[str, list[Lane]]] = {}

    def table(self, selection: Selection, pixels: int, groups: Sequence[str] = GROUPS) -> Table:
        """A row for each lane. Its values divide the selected time, cut at the end, evenly."""
        end_ns = length_ns(self._result)
        first_ns, last_ns = (round(min(t, end_ns)) for t in selection.time_ns or (0, end_ns))
        if first_ns >= last_ns:
            return Table([], [], ["Nothing was recorded at that time."])
        window, table = Window(first_ns, last_ns, pixels), Table([], [])
        for card in chosen_cards(self._result, selection):
            lanes = [lane for lane in self._lanes(card, selection.event) if lane.is_in(selection)]
            for group in groups:
                own = [lane for lane in lanes if lane.group == group]
                table.rows += [{"card": card.entry.name} | a.draw(window) for a in own[:MOST_LANES]]
                if len(own) > MOST_LANES:
                    table.notes.append(
                        f"{group}: only the fullest {MOST_LANES} of {len(own):,} lanes are shown."
                        + " Filter by thread or process for the others." * bool(own[-1].thread)
                    )
        if not table.rows:
            table.notes.append("There is nothing to show over time.")
        elif ignored := sorted(selection.patterns.keys() - _LANE_KEYS):
            table.notes.append(f"The filter by {ignored[0]} narrows the tables, but not the lanes.")
        return table

    def _lanes(self, card: Card, event: str | None) -> list[Lane]:
        """With a GPU's samples go the CPU's, and the other way round."""
        if (name := card.entry.name) not in self._fixed:
            self._fixed[name] = [*sampled.of_switches(card), *traced.of_trace(card)]
        chosen = select(self._result, Selection(event=event)).event
        events = [own for own in card.index.summary.events if own.samples]
        is_gpu = any(own.is_gpu for own in events if own.name == chosen)
        others = [own.name for own in events if own.is_gpu != is_gpu]
        shown = [self._of_event(own).get(name, []) for own in (chosen, *others[:1])]
        return [*self._fixed[name], *itertools.chain(*shown)]

    def _of_event(self, event: str) -> dict[str, list[Lane]]:
        if event not in self._sampled:
            self._sampled[event] = {
                samples.card.entry.name: list(sampled.of_samples(samples, event))
                for samples in select(self._result, Selection(event=event)).cards
            }
        return self._sampled[event]
