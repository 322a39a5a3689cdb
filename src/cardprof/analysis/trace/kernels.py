"""Statistics of kernels, transfers and API calls, and the list of launches."""

import numpy as np

from cardprof.analysis.notes.wording import quoted_path
from cardprof.analysis.select import span_labels
from cardprof.analysis.select.selection import Selection
from cardprof.analysis.select.span_labels import Moments
from cardprof.analysis.table import Column, Row, Table, Unit
from cardprof.analysis.trace import devices, trace_groups, trace_rows
from cardprof.common import vendors
from cardprof.common.text import counted
from cardprof.results.result import Card, Result
from cardprof.results.trace.errors import error_name
from cardprof.results.trace.records import Purpose
from cardprof.results.trace.tables import Columns, Shape

_TIMES = [
    Column("count", "Count", Unit.COUNT),
    *(
        Column(f"{name.lower()}_ns", name, Unit.NANOSECONDS)
        for name in ("Total", "Min", "Mean", "P95", "Max")
    ),
]
_DELAY = Column("queue_delay_ns", "Queued", Unit.NANOSECONDS)
_SIZES = Column("work_sizes", "Global/local")
_LAUNCH_LABELLERS = {"kernel": trace_rows.by_name, "frame": span_labels.as_frames}
_MOST_SHAPES = 3


def launches(card: Card) -> Columns:
    rows = span_labels.launch_rows(card)
    return {name: column[rows] for name, column in card.index.trace.table("commands").items()}


def _transfers(card: Card) -> Columns:
    table = card.index.trace.table("commands")
    last = np.searchsorted(table["purpose"], np.uint8(Purpose.SYNCHRONISE))
    return {name: c[span_labels.launch_rows(card).stop : last] for name, c in table.items()}


def _calls(card: Card) -> Columns:
    return card.index.trace.table("calls")


def spelt(shape: Shape) -> str:
    """Returns a launch's global and local sizes as text, such as `1024x8/64x1`."""
    whole, local = ("x".join(map(str, sizes)) for sizes in (shape.global_size, shape.local_size))
    return f"{whole}/{local or 'auto'}"


def _ranked(columns: list[Column], rows: list[Row], notes: list[str]) -> Table:
    total = sum(row["total_ns"] for row in rows) or 1
    rows = [row | {"share": row["total_ns"] / total} for row in rows]
    rows.sort(key=lambda row: -row["total_ns"])
    return Table([Column("share", "Share", Unit.SHARE), *_TIMES, *columns], rows, notes)


def _nothing(result: Result, selection: Selection, what: str) -> list[str]:
    """Returns the note that says why a table has no rows."""
    if any(len(card.index.trace.table("calls")["start"]) for card in result.cards):
        return [f"There are no {what}{' in this selection' if selection.is_partial else ''}."]
    apis = " or ".join(["OpenCL", *(vendor.api_title for vendor in vendors.every())])
    return [f"No {apis} call was traced."]


def kernels(result: Result, selection: Selection) -> Table:
    """Returns the statistics of each kernel's launches, with a GPU's counters if it has any."""
    groups, notes = trace_groups.by_name(result, selection, launches, _LAUNCH_LABELLERS)
    rows: list[Row] = []
    for name, group in groups:
        shapes = group.shapes()
        sizes = ", ".join(map(spelt, shapes[:_MOST_SHAPES]))
        if len(shapes) > _MOST_SHAPES:
            sizes += f" and {len(shapes) - _MOST_SHAPES:,} more"
        extra = {"work_sizes": sizes, "outliers": int(group["is_slow"].sum())}
        rows.append({"name": name} | group.times() | group.delay() | extra | _sizes(shapes[0]))
    notes += (
        devices.sentences(result, selection) if rows else _nothing(result, selection, "launches")
    )
    if slow := sum(row["outliers"] for row in rows):
        notes.append(
            f"Found {counted(slow, 'outlier')}; `cardprof kernels {quoted_path(result)} "
            "--instances` marks them."
        )
    table = _ranked([_DELAY, _SIZES, Column("name", "Kernel")], rows, notes)
    if any(card.index.summary.gpu for card in result.cards):
        from cardprof.analysis.gpu.kernels import extend

        extend(table, trace_rows.select(result, selection, launches, _LAUNCH_LABELLERS)[0])
    return table


def _sizes(shape: Shape) -> Row:
    row: Row = {
        "global_size": list(shape.global_size),
        "local_size": list(shape.local_size) or None,
    }
    resources = {"registers": shape.registers, "shared_bytes": shape.shared_bytes}
    return row | (resources if shape.registers else {})


def transfers(result: Result, selection: Selection) -> Table:
    """Returns the statistics and the bandwidth of each kind of transfer."""
    groups, notes = trace_groups.by_name(result, selection, _transfers)
    rows: list[Row] = []
    for name, group in groups:
        row, size = group.times() | group.delay(), int(group["bytes"].sum())
        purpose = Purpose(group["purpose"][0])
        # A mapping may move nothing at all.
        has_rate = row["total_ns"] and purpose not in (Purpose.MAP, Purpose.UNMAP, Purpose.MIGRATE)
        rate = round(size / row["total_ns"] * 1e9) if has_rate else None
        direction = purpose.name.lower().replace("_", " ")
        rows.append({"name": name, "direction": direction, "bytes": size} | row)
        rows[-1]["bytes_per_second"] = rate
    columns = [
        Column("bytes", "Bytes", Unit.COUNT),
        Column("bytes_per_second", "Bandwidth", Unit.BYTES_A_SECOND),
        Column("direction", "Direction"),
        Column("name", "Call"),
    ]
    return _ranked(
        columns, rows, notes + ([] if rows else _nothing(result, selection, "transfers"))
    )


def api(result: Result, selection: Selection) -> Table:
    """Returns the statistics and the errors of each API function."""
    groups, notes = trace_groups.by_name(result, selection, _calls)
    rows: list[Row] = []
    for name, group in groups:
        has_failed = (statuses := group["status"]) < 0
        kinds = [error_name(status) for status in np.unique(statuses[has_failed]).tolist()]
        errors = {"errors": int(group["count"][has_failed].sum()), "error_names": kinds}
        rows.append({"name": name} | group.times() | errors)
    columns = [Column("errors", "Errors", Unit.COUNT), Column("name", "Call")]
    return _ranked(columns, rows, notes + ([] if rows else _nothing(result, selection, "calls")))


def instances(result: Result, selection: Selection) -> Table:
    """Returns a row for each launch, in order of their starts."""
    chosen, notes = trace_rows.select(result, selection, launches, _LAUNCH_LABELLERS)
    rows: list[Row] = []
    for traced in chosen:
        shapes = [_sizes(shape) | {"work_sizes": spelt(shape)} for shape in traced.lists.shapes]
        names = ("enqueued", "queued", "submitted")
        times = zip(*(traced.session_ns(traced[name]).tolist() for name in names), strict=True)
        moments = Moments(traced["enqueued"], traced["thread"], traced.lists.threads)
        labels, tasks = span_labels.tasks(traced.card).label(moments)
        listed = traced.listed("shape", "device", "queue", "build", "is_slow")
        for (row, (shape, device, queue, build, is_slow)), (
            enqueued,
            queued,
            submitted,
        ), task in zip(listed, times, labels.tolist(), strict=True):
            row |= {"enqueued_ns": enqueued, "queued_ns": queued, "submitted_ns": submitted}
            row |= {"queue_delay_ns": row["start_ns"] - queued, "outlier": is_slow}
            row |= {"device": traced.lists.texts[device], "queue": queue, "task": tasks[task][0]}
            rows.append(row | {"build": build if build >= 0 else None} | shapes[shape])
    rows.sort(key=lambda row: row["start_ns"])
    columns = [
        Column("start_ns", "Start", Unit.MOMENT),
        Column("duration_ns", "Duration", Unit.NANOSECONDS),
        Column("outlier", "Outlier", Unit.FLAG),
        _DELAY,
        Column("queue", "Queue", Unit.NUMBER),
        _SIZES,
        *([Column("task", "Launched in")] if any(row["task"] for row in rows) else []),
        Column("name", "Kernel"),
    ]
    if any(row["outlier"] for row in rows) and "frame" not in selection.patterns:
        notes.append(f"--frame '*{span_labels.SLOW}' lists only the outliers.")
    return Table(columns, rows, notes + ([] if rows else _nothing(result, selection, "launches")))
