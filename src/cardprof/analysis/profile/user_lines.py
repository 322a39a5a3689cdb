"""The lines of the user's code that an event arose under, each with the function that has it."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from cardprof.analysis.select.keys import CODE_KEYS, NO_USER_CODE
from cardprof.analysis.select.selection import Selection, event_names, select
from cardprof.analysis.select.user_frames import UserFrame, user_frames
from cardprof.analysis.table import Column, Row, Table, Unit
from cardprof.results.result import Result
from cardprof.results.trace import device_time

PLACE_COLUMNS = [Column("function", "Your function"), Column("file", "Line")]
_MOST_SAMPLES = 50_000


def cells_of(frame: UserFrame | None) -> Row:
    """Returns the keys by which a row names the user's frame."""
    if not frame:
        return {"function": NO_USER_CODE} | dict.fromkeys(("module", "where", "file", "line"))
    function, source = frame.function, frame.source
    names = {"function": function.name, "module": function.module, "where": function.where}
    return names | {"file": source.file or None, "line": source.line or None}


def user_lines(result: Result, selection: Selection) -> Table:
    """Returns what `report --group-by user_line` does, but from a bounded number of samples.

    The default event is the devices' time, if there is any and the filters suit it.
    """
    is_of_samples = selection.patterns.keys() & {"cpu", "stall", *CODE_KEYS}
    if not (selection.event or is_of_samples) and device_time.EVENT in event_names(result):
        selection = replace(selection, event=device_time.EVENT)
    selected = select(result, selection)
    rows_in_all = sum(samples.span.stop - samples.span.start for samples in selected.cards)
    step = 1 if selected.derived else min(selected.count, rows_in_all) // _MOST_SAMPLES + 1
    weights: dict[tuple[tuple[str, object], ...], float] = defaultdict(float)
    for samples in selected.cards:
        rows, columns = (
            samples.thinned(step) if step > 1 else samples.rows,
            samples.card.index.columns,
        )
        numbers, frames = user_frames(samples.card, columns["node"][rows])
        sums = np.bincount(numbers, columns["period"][rows], len(frames)).tolist()
        for frame, weight in zip(frames, sums, strict=True):
            weights[tuple(cells_of(frame).items())] += weight
    whole = sum(weights.values())
    listed: list[Row] = [
        dict(cells)
        | {
            "event": selected.event,
            "share": weight / whole,
            "ns": round(weight) if selected.derived else None,
        }
        for cells, weight in sorted(weights.items(), key=lambda item: -item[1])
        if weight
    ]
    measures = [Column("share", "Share", Unit.SHARE)]
    measures += [Column("ns", "Time", Unit.NANOSECONDS)] if selected.derived else []
    notes = [f"These shares are of an even selection: one sample in {step:,}."] if step > 1 else []
    if listed and not listed[0]["module"]:
        notes.append(
            f"{NO_USER_CODE} has the stacks that are all in libraries, or were not recorded."
        )
    notes += [] if listed else [f"Nothing of {selected.event or 'any event'} is selected."]
    return Table([*measures, *PLACE_COLUMNS], listed, selected.notes + notes)
