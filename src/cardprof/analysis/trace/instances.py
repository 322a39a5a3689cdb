"""The lists of single launches, transfers and API calls. Each is listed whole, in any window."""

from collections.abc import Iterator

from cardprof.analysis.select import span_labels
from cardprof.analysis.select.selection import Selection
from cardprof.analysis.select.span_labels import Values
from cardprof.analysis.table import Column, Row, Table, Unit
from cardprof.analysis.trace import kernels, trace_cells, trace_keys, trace_rows
from cardprof.analysis.trace.pages import Page, chosen_by
from cardprof.analysis.trace.trace_rows import Traced
from cardprof.results.result import Result
from cardprof.results.trace.errors import error_name

_OUTLIER, _QUEUE = Column("outlier", "Outlier", Unit.FLAG), Column("queue", "Queue", Unit.NUMBER)


def launches(result: Result, selection: Selection, page: Page | None = None) -> Table:
    """Returns a row for each launch, in order of their starts, or else one page of them."""
    chosen, notes = trace_rows.select(
        result, selection, trace_cells.LAUNCHES, kernels.COMMAND_LABELLERS
    )
    rows: list[Row] = []
    if page:
        chosen, order, count = chosen_by(page, chosen)
    for traced in chosen:
        shapes = [
            kernels.sizes(shape) | {"work_sizes": trace_keys.spelt(shape)}
            for shape in traced.lists.shapes
        ]
        numbers, names = span_labels.as_kernels(traced.card, traced.table)
        listed = zip(
            _commands(traced, "shape", "build"), numbers[traced.rows].tolist(), strict=True
        )
        for (row, (shape, build)), number in listed:
            row |= {"build": build if build >= 0 else None, "variant": names[number][1]}
            rows.append(row | shapes[shape])
    if any(row["outlier"] for row in rows) and "frame" not in selection.patterns:
        notes.append(f"--frame '*{span_labels.SLOW}' lists only the outliers.")
    columns = [_OUTLIER, kernels.DELAY, _QUEUE, kernels.SIZES]
    if any(row["task"] for row in rows):
        columns.append(Column("task", "Launched in"))
    if not (count if page else rows):
        notes.append(kernels.nothing(result, selection, "launches"))
    table = _in_order([*columns, Column("name", "Kernel")], rows, notes)
    if page:
        table.rows, table.rows_left_out = [rows[place] for place in order], count - len(rows)
    return table


def transfers(result: Result, selection: Selection) -> Table:
    """Returns a row for each copy, fill or map, in order of their starts."""
    labellers = kernels.COMMAND_LABELLERS
    chosen, notes = trace_rows.select(result, selection, trace_cells.TRANSFERS, labellers)
    rows = []
    for traced in chosen:
        gpus = traced.lists.gpus
        for row, (purpose, size, is_pageable) in _commands(
            traced, "purpose", "bytes", "is_pageable"
        ):
            rows.append(row | kernels.transfer_facts(purpose, size, row["duration_ns"]))
            if gpus:
                rows[-1]["host_memory"] = kernels.host_memory(
                    purpose, [is_pageable], row["device"] in gpus
                )
    columns = [_OUTLIER, kernels.DELAY, _QUEUE, *kernels.OF_TRANSFER]
    if any(row.get("host_memory") for row in rows):
        columns.append(kernels.HOST_MEMORY)
    if any(row["task"] for row in rows):
        columns.append(Column("task", "Enqueued in"))
    if not rows:
        notes.append(kernels.nothing(result, selection, "transfers"))
    return _in_order([*columns, kernels.CALL], rows, notes)


def calls(result: Result, selection: Selection) -> Table:
    """Returns a row for each call of an API, in order of their starts."""
    chosen, notes = trace_rows.select(result, selection, trace_cells.CALLS, trace_keys.OF_CODE)
    rows = [
        row | {"error": error_name(status) if status < 0 else None, "task": task}
        for traced in chosen
        for (row, (status,)), task in zip(traced.listed("status"), _tasks(traced), strict=True)
    ]
    columns = [Column("tid", "TID", Unit.NUMBER), Column("error", "Error")]
    if any(row["task"] for row in rows):
        columns.append(Column("task", "Called in"))
    if not rows:
        notes.append(kernels.nothing(result, selection, "calls"))
    return _in_order([*columns, kernels.CALL], rows, notes)


def _tasks(traced: Traced) -> list[str | None]:
    labels, values = trace_keys.KEYS["task"].read(traced.card, traced.table)
    return [values[label][0] for label in labels[traced.rows].tolist()]


def _commands(traced: Traced, *more: str) -> Iterator[tuple[Row, Values]]:
    """Yields for each command the keys that all commands have, and the values of `more` columns."""
    names = ("enqueued", "queued", "submitted")
    times = zip(*(traced.session_ns(traced[name]).tolist() for name in names), strict=True)
    listed = traced.listed("device", "queue", "is_slow", *more)
    for (row, values), moments, task in zip(listed, times, _tasks(traced), strict=True):
        row |= {f"{name}_ns": moment for name, moment in zip(names, moments, strict=True)}
        device, queue, is_slow = values[:3]
        row |= {"queue_delay_ns": row["start_ns"] - row["queued_ns"], "outlier": is_slow}
        yield row | {"device": traced.lists.texts[device], "queue": queue, "task": task}, values[3:]


def _in_order(columns: list[Column], rows: list[Row], notes: list[str]) -> Table:
    times = [
        Column("start_ns", "Start", Unit.MOMENT),
        Column("duration_ns", "Duration", Unit.NANOSECONDS),
    ]
    return Table([*times, *columns], sorted(rows, key=lambda row: row["start_ns"]), notes)
