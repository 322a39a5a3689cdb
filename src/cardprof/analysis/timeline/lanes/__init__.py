"""The timeline, reduced to the pixels that show it.

A lane's arrays are made when it is first shown. After that, a zoom costs the same whatever the
size of the result. A *section* is the lanes of one card or of one rank, in *groups* by their kind.
"""

import itertools
import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from cardprof.analysis.select.selection import Selection, select
from cardprof.analysis.select.spans import chosen_cards, to_session_ns
from cardprof.analysis.select.thread_keys import THREAD_KEYS
from cardprof.analysis.table import Row, Table
from cardprof.analysis.timeline.lanes import sampled, traced
from cardprof.analysis.timeline.lanes.amounts import Window
from cardprof.analysis.timeline.lanes.lane import Lane
from cardprof.common.labels import LabelValue
from cardprof.results.result import Card, Result

GROUPS = (
    *(sampled.OVERVIEW, traced.QUEUES, traced.CALLS, traced.GPU, traced.MEMORY),
    *(traced.FRAMES, traced.TASKS, traced.COUNTERS, sampled.THREADS),
)
CHOICES = {"all": GROUPS, "overview": (sampled.OVERVIEW,), "memory": (traced.MEMORY,)}
MOST_LANES, MOST_SECTIONS = 32, 32  # The first is for each group of each section.
_LANE_KEYS = ("card", *THREAD_KEYS)


def length_ns(result: Result) -> int:
    """Returns the time from the session's start to the end of its last card's data."""
    ends = [1]
    for card in (card for card in result.cards if card.index.summary.events):
        card_ends = [card.index.summary.duration_ns, *card.index.columns["time"][-1:] + 1]
        ends.append(int(to_session_ns(card, np.array(card_ends)).max()))
    return max(ends)


def draw(
    result: Result, selection: Selection, pixels: int, groups: Sequence[str] = GROUPS
) -> Table:
    """Returns a row for each lane. Its values divide the selected time, cut at the end, evenly."""
    end_ns = length_ns(result)
    first_ns, last_ns = (round(min(t, end_ns)) for t in selection.time_ns or (0, end_ns))
    if first_ns >= last_ns:
        return Table([], [], ["Nothing was recorded at that time."])
    window, table = Window(first_ns, last_ns, pixels), Table([], [])
    sections = [
        each for each in _sections(result, selection) if {n.group for n in each[1]} & {*groups}
    ]
    if len(sections) > MOST_SECTIONS:
        table.notes.append(
            f"Only the first {MOST_SECTIONS} of {len(sections):,} cards and ranks are shown. "
            "Filter by card or rank for the others."
        )
    for names, lanes in sections[:MOST_SECTIONS]:
        for group in groups:
            members = [lane for lane in lanes if lane.group == group]
            table.rows += [names | lane.draw(window) for lane in members[:MOST_LANES]]
            if len(members) > MOST_LANES:
                count = len(members)
                note = f"{group}: only the fullest {MOST_LANES} of {count:,} lanes are shown."
                if members[-1].thread:
                    note += " Filter by thread or process for the others."
                table.notes.append(note)
    if not table.rows:
        table.notes.append("There is nothing to show over time.")
    elif ignored := sorted(selection.patterns.keys() - _LANE_KEYS):
        table.notes.append(f"The filter by {ignored[0]} narrows the tables, but not the lanes.")
    return table


def _sections(result: Result, selection: Selection) -> Iterator[tuple[Row, list[Lane]]]:
    """Yields the selected lanes of each card, and apart from them those of each of its ranks."""
    for card in chosen_cards(result, selection):
        by_rank: dict[LabelValue, list[Lane]] = defaultdict(list)
        for lane in (lane for lane in _lanes(card, selection.event) if lane.is_in(selection)):
            by_rank[lane.rank if card.entry.rank is None else card.entry.rank].append(lane)
        command = shlex.join(card.index.summary.command)
        for rank in sorted(by_rank, key=lambda rank: -1 if rank is None else rank):
            yield {"card": card.entry.name, "rank": rank, "command": command}, by_rank[rank]


def _lanes(card: Card, event: str | None) -> list[Lane]:
    """Returns all of a card's lanes. With a GPU's samples go the CPU's, and the other way round."""
    if Lane not in card.remembered:
        card.remembered[Lane] = [*sampled.of_switches(card), *traced.of_trace(card)]
    selected = select(card.result, Selection(event=event, needs_no_times=True))
    # A derived event's time is in the lanes of the queues and threads.
    chosen = (select(card.result, Selection()) if selected.derived else selected).event
    events = [summary for summary in card.index.summary.events if summary.samples]
    is_gpu = any(summary.is_gpu for summary in events if summary.name == chosen)
    others = [summary.name for summary in events if summary.is_gpu != is_gpu]
    shown = [_of_event(card, name) for name in (chosen, *others[:1])]
    return [*card.remembered[Lane], *itertools.chain(*shown)]


def _of_event(card: Card, event: str) -> list[Lane]:
    if (Lane, event) not in card.remembered:
        card.remembered[Lane, event] = [
            lane
            for samples in select(card.result, Selection(event=event)).cards
            if samples.card is card
            for lane in sampled.of_samples(samples, event)
        ]
    lanes: list[Lane] = card.remembered[Lane, event]
    return lanes
