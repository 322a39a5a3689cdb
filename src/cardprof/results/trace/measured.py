"""Reads the launches that gave their counters instead of their times."""

import numpy as np

from cardprof.results.trace import commands
from cardprof.results.trace.arrays import Array, translated
from cardprof.results.trace.context import Context
from cardprof.results.trace.gpu_log import Gpus
from cardprof.results.trace.records import Kind
from cardprof.results.trace.tables import Columns


def table(
    context: Context, events: Array, raw: Array, stacks: Array, gpus: Gpus, first: int
) -> Columns:
    """Returns a row for each value of each launch in `raw`, which are numbered from `first` on."""
    values = events[events["kind"] == Kind.VALUE]
    numbers = values["value"].copy().view("<f8")
    order = np.argsort(raw["correlation"])
    places = np.searchsorted(raw["correlation"][order], values["more"])
    rows = order[np.minimum(places, len(raw) - 1)]
    is_sound = (raw["correlation"][rows] == values["more"]) & np.isfinite(numbers)
    is_sound &= (raw["dimensions"][rows] <= 3) & context.is_plausible(raw["enqueued"][rows])
    kept = np.flatnonzero(is_sound)[np.argsort(rows[is_sound], kind="stable")]
    rows = rows[kept]
    launches = raw[rows]
    starts = np.maximum(launches["enqueued"] - context.start_ns, 0)
    return {
        "name": translated(launches["name"], lambda number: commands.name_of(context, number)),
        "thread": context.threads(launches["tid"]),
        "start": starts,
        "end": starts,
        "device": gpus.labels(launches["device"]),
        "shape": commands.shapes(context, launches, np.ones(len(rows), bool), False),
        "stack": context.stacks(stacks[rows]),
        "launch": first + rows,
        "metric": context.texts(values["name"][kept]),
        "value": numbers[kept],
    }


def left_alone(context: Context, events: Array, reasons: list[str]) -> dict[int, str]:
    """Returns why kernels were not measured, by their names' numbers. `reasons` are by type."""
    said = events[(events["kind"] == Kind.UNMEASURED) & (events["type"] < len(reasons))]
    return {
        commands.name_of(context, name): reasons[reason]
        for name, reason in said[["name", "type"]].tolist()
    }
