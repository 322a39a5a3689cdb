"""The table of what the host did while devices were idle."""

from collections import Counter
from dataclasses import replace

import numpy as np

from cardprof.analysis.advice import places
from cardprof.analysis.advice.idle_time import WORDS, IdleTime
from cardprof.analysis.advice.profile import Profile
from cardprof.analysis.profile.user_lines import PLACE_COLUMNS, cells_of
from cardprof.analysis.select.selection import Selection, event_names, select
from cardprof.analysis.table import Column, Row, Table, Unit
from cardprof.results.result import Result
from cardprof.results.waits.store import DEVICE_IDLE

_COLUMNS = [
    Column("share", "Share", Unit.SHARE),
    Column("ns", "Idle", Unit.NANOSECONDS),
    Column("doing", "The host"),
    *PLACE_COLUMNS,
]


def idle_causes(result: Result, selection: Selection, device: str | None = None) -> Table:
    """Returns a row for each way in which the host spent it in one of the user's functions."""
    if DEVICE_IDLE not in event_names(result):
        return Table(_COLUMNS, [], ["No device was idle between two commands."])
    selection = replace(selection, event=DEVICE_IDLE)
    selected = select(result, selection)
    times: Counter[tuple[tuple[str, object], ...]] = Counter()
    for samples in selected.cards:
        card, rows = samples.card.whole, np.r_[samples.rows]
        if device is not None:
            is_it = np.array([text == device for text in card.index.trace.lists.texts])
            rows = rows[is_it[samples.column("device")]]
        if not len(rows):
            continue
        # What is shared here is of the whole card, so it serves every selection.
        shared = card.remembered.setdefault(idle_causes, {})
        profile = Profile(card, selection, selected, False, _shared=shared)
        for cause in IdleTime.of_rows(profile, samples.card, rows).causes():
            doing = WORDS[cause.doing]
            if cause.other:
                doing += f", which was in {places.spelt(cause.other, is_whole_function=True)}"
            times[tuple(({"doing": doing} | cells_of(cause.frame)).items())] += cause.ns
    listed: list[Row] = [
        dict(cells) | {"event": DEVICE_IDLE, "ns": ns, "share": ns / times.total()}
        for cells, ns in times.most_common()
        if ns
    ]
    note = "A line is the one that has most of its function's time."
    return Table(
        _COLUMNS, listed, [*selected.notes, note if listed else "No idle time is selected."]
    )
