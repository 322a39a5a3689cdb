"""Statistics of the tasks and ranges that a program marked, with the device's work in each."""

from collections import Counter, defaultdict

import numpy as np

from cardprof.analysis.select import span_labels
from cardprof.analysis.select.selection import Selection
from cardprof.analysis.select.span_labels import Values
from cardprof.analysis.table import Column, Row, Table, Unit
from cardprof.analysis.trace import kernels, trace_cells, trace_rows
from cardprof.analysis.trace.trace_groups import Group
from cardprof.analysis.trace.trace_rows import Reader, Traced
from cardprof.common.text import counted
from cardprof.results import pauses
from cardprof.results.result import Card, Result
from cardprof.results.trace.arrays import Array, runs, taken
from cardprof.results.trace.records import SpanType
from cardprof.results.trace.tables import Columns

_COLUMNS = [
    *kernels.TIMES,
    Column("device_ns", "On device", Unit.NANOSECONDS),
    Column("launches", "Launches", Unit.COUNT),
    Column("domain", "Domain"),
    Column("name", "Task"),
]


def _task_rows(card: Card) -> Columns:
    """Returns the spans that `--task` knows, sorted by name and domain."""
    table = card.index.trace.table("spans")
    rows = np.flatnonzero((table["type"] != SpanType.FRAME) & (table["end"] > table["start"]))
    rows = rows[np.lexsort((table["domain"][rows], table["name"][rows]))]
    return taken(table, rows)


def tasks(result: Result, selection: Selection) -> Table:
    """Returns a row for each name and domain of task."""
    chosen, notes = trace_rows.select(
        result, selection, _task_rows, {"task": span_labels.as_frames}
    )
    parts: dict[Values, list[Traced]] = defaultdict(list)
    for traced in chosen:
        texts, names, domains = traced.lists.texts, traced["name"], traced["domain"]
        for run in runs(names, domains):
            values = texts[names[run.start]], texts[domains[run.start]] or None
            parts[values].append(traced.part(run))
    groups = {values: Group(alike, {}) for values, alike in parts.items()}
    kernel_ns, launches = _work_inside(result, selection, trace_cells.LAUNCHES)
    transfer_ns, _ = _work_inside(result, selection, trace_cells.TRANSFERS)
    rows: list[Row] = []
    for values, group in groups.items():
        row = {"name": values[0], "domain": values[1]} | group.times()
        row |= {"total_ns": sum(map(_time_ns, group.parts)), "open": int(group["is_open"].sum())}
        if any(traced.card.index.summary.measuring_ns for traced in group.parts):
            row |= _without_measuring(group)
        row |= {"kernel_ns": kernel_ns[values], "transfer_ns": transfer_ns[values]}
        row |= {"device_ns": kernel_ns[values] + transfer_ns[values], "launches": launches[values]}
        rows.append(row)
    rows.sort(key=lambda row: -row["total_ns"])
    notes += kernels.edge_notes(list(groups.values()), "task", "tasks")
    if not rows:
        scope = " in this selection" if selection.is_partial else ""
        return Table(_COLUMNS, rows, [*notes, f"There are no tasks or ranges{scope}."])
    notes.append(
        "Times are those of the threads that marked the tasks, and include nested tasks. On device "
        "is the time of the kernels and transfers that were enqueued inside, whenever they ran."
    )
    if unended := sum(row["open"] for row in rows):
        notes.append(f"For {counted(unended, 'task')} without an end, the process's end is taken.")
    return Table(_COLUMNS, rows, notes)


def _time_ns(traced: Traced) -> int:
    """Returns the tasks' time inside the window. One within another of its name adds nothing."""
    starts = span_labels.first_uncovered(traced["thread"], traced["start"], traced["end"])
    clip = traced.window.clip
    return int(_lengths_ns(traced.card, clip(starts), clip(traced["end"])).sum())


def _lengths_ns(card: Card, starts: Array, ends: Array) -> Array:
    """Returns the spans' lengths, less any time in which gpu-kernels held the program up."""
    summary = card.index.summary
    if not (summary.measuring_ns and summary.paused):
        return np.asarray(ends - starts)
    firsts, lasts = pauses.as_arrays(summary.paused)
    totals = np.cumsum(lasts - firsts)
    edges = np.ravel([firsts, lasts], "F"), np.ravel([totals - (lasts - firsts), totals], "F")
    paused = np.interp(ends, *edges) - np.interp(starts, *edges)
    return np.asarray(ends - starts - np.round(paused).astype(np.int64))


def _without_measuring(group: Group) -> Row:
    lengths = np.concatenate([_lengths_ns(t.card, t["start"], t["end"]) for t in group.parts])
    return {
        "min_ns": int(lengths.min()),
        "mean_ns": round(lengths.mean()),
        "deviation_ns": round(lengths.std(ddof=1)) if len(lengths) > 1 else 0,
        "p95_ns": int(np.percentile(lengths, 95, method="inverted_cdf")),
        "max_ns": int(lengths.max()),
    }


def _work_inside(
    result: Result, selection: Selection, read: Reader
) -> tuple[Counter[Values], Counter[Values]]:
    """Returns for each task the time and the number of the selected commands enqueued in it."""
    times: Counter[Values] = Counter()
    counts: Counter[Values] = Counter()
    for traced in trace_rows.select(result, selection, read, trace_rows.OF_COMMANDS)[0]:
        spans = span_labels.tasks(traced.card)
        moments = span_labels.Moments(traced["enqueued"], traced["thread"], traced.lists.threads)
        inside_ns = traced.window.inside_ns(traced["start"], traced["end"])
        for sums, weights in ((times, inside_ns), (counts, np.ones_like(inside_ns))):
            sums.update(dict(zip(spans.values, spans.sums(moments, weights).tolist(), strict=True)))
    return times, counts
