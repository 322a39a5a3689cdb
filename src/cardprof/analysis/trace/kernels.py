"""Statistics of kernels, transfers and API calls."""

from collections.abc import Collection, Sequence

import numpy as np

from cardprof.analysis.notes.wording import quoted_path
from cardprof.analysis.select import kernel_variants
from cardprof.analysis.select.selection import Selection
from cardprof.analysis.table import Column, Row, Table, Unit
from cardprof.analysis.trace import devices, trace_groups, trace_keys, trace_rows
from cardprof.analysis.trace.trace_cells import CALLS, LAUNCHES, TRANSFERS
from cardprof.analysis.trace.trace_groups import Group, Grouped
from cardprof.analysis.trace.trace_keys import spelt
from cardprof.common import vendors
from cardprof.common.text import counted
from cardprof.results.result import Result
from cardprof.results.trace.errors import error_name
from cardprof.results.trace.records import Purpose
from cardprof.results.trace.tables import Shape

TIMES = [
    Column("count", "Count", Unit.COUNT),
    *(
        Column(f"{name.lower()}_ns", name, Unit.NANOSECONDS)
        for name in ("Total", "Min", "Mean", "P95", "Max")
    ),
]
DELAY = Column("queue_delay_ns", "Queued", Unit.NANOSECONDS)
SIZES = Column("work_sizes", "Global/local")
CALL = Column("name", "Call")
HOST_MEMORY = Column("host_memory", "Host memory")
OF_TRANSFER = [
    Column("bytes", "Bytes", Unit.COUNT),
    Column("bytes_per_second", "Bandwidth", Unit.BYTES_A_SECOND),
    Column("direction", "Direction"),
]
COMMAND_LABELLERS = trace_rows.OF_COMMANDS | trace_keys.OF_CODE
_MOST_SHAPES = 3


def _ranked(columns: list[Column], rows: list[Row], notes: list[str]) -> Table:
    total = sum(row["total_ns"] for row in rows) or 1
    for row in rows:
        row["share"] = row["total_ns"] / total
    ranked = sorted(rows, key=lambda row: -row["total_ns"])
    return Table([Column("share", "Share", Unit.SHARE), *TIMES, *columns], ranked, notes)


def nothing(result: Result, selection: Selection, what: str) -> str:
    """Returns the note that says why a table has no rows."""
    if any(len(CALLS(card)["start"]) for card in result.cards):
        return f"There are no {what}{' in this selection' if selection.is_partial else ''}."
    if any(card.index.summary.target == "store" for card in result.cards):
        return (
            f"A store keeps no single {what}. `report --event device-time` has the devices' time."
        )
    apis = " or ".join(["OpenCL", *(vendor.api_title for vendor in vendors.every())])
    if any(card.index.summary.target in ("pid", "all", "cgroup") for card in result.cards):
        return f"No {apis} call was traced. Work that was enqueued before the session is left out."
    return f"No {apis} call was traced."


def edge_notes(groups: list[Group], noun: str, plural: str) -> list[str]:
    """Returns the note on what crosses an edge of the window, if anything does."""
    count = sum(len(traced["start"]) for group in groups for traced in group.cut)
    if not count:
        return []
    crossing = f"1 {noun} crosses" if count == 1 else f"{count:,} {plural} cross"
    return [
        f"{crossing} an edge of --time. Total is only the time inside; Count, Min, Mean, P95 and "
        f"Max are of whole {plural}."
    ]


def _notes(
    result: Result, selection: Selection, grouped: Grouped, noun: str, plural: str
) -> list[str]:
    """Returns the notes that every table of statistics has."""
    notes = grouped.notes + edge_notes(grouped.groups, noun, plural)
    if not grouped.groups:
        return [*notes, nothing(result, selection, plural)]
    code = [key for key in ("module", "category", "file") if key in grouped.groups[0].cells]
    if not code:
        return notes
    notes.append(
        f"A {noun}'s place is the innermost frame of its stack that is not in an installed "
        "package, the standard library or a system library."
    )
    unplaced = [group for group in grouped.groups if group.cells[code[0]] is None]
    if count := sum(int(group["count"].sum()) for group in unplaced):
        cause = "no such frame was recorded"
        if code == ["file"]:
            cause += ", or its code has no lines. Compile it with -g, or use --group-by function"
        notes.append(f"A dash stands for {count:,} {noun if count == 1 else plural}: {cause}.")
    return notes


def kernels(
    result: Result, selection: Selection, group_by: Sequence[str] = (trace_keys.KERNEL,)
) -> Table:
    """Returns the statistics of each group of launches, with a GPU's counters if it has any."""
    has_gpu = any(card.index.summary.gpu for card in result.cards)
    grouped = trace_groups.by_keys(
        result, selection, LAUNCHES, COMMAND_LABELLERS, group_by, allow_cells=not has_gpu
    )
    rows = [_kernel_row(group) for group in grouped.groups]
    notes = _notes(result, selection, grouped, "launch", "launches")
    names = [column for column in grouped.columns if column.key != "variant"]
    if trace_keys.KERNEL in group_by and _label_variants(result, rows):
        notes.append(
            "Kernels of one name that were built differently have a row each. --group-by name "
            "merges them, and --builds lists the builds."
        )
    if {trace_keys.KERNEL, trace_keys.NAME}.isdisjoint(group_by):
        names.append(Column("kernel_names", "Kernels"))
    else:
        names.append(Column("name", "Kernel"))
    if rows:
        notes += devices.sentences(result, selection)
    if slow := sum(row["outliers"] for row in rows):
        notes.append(
            f"Found {counted(slow, 'outlier')}; `cardprof kernels {quoted_path(result)} "
            "--instances` marks them."
        )
    more = [] if "work_sizes" in group_by or names[-1].key != "name" else [SIZES]
    table = _ranked([DELAY, *more, *names], rows, notes)
    if has_gpu:
        from cardprof.analysis.gpu import kernels as counted_kernels
        from cardprof.analysis.gpu import measured, measured_kernels

        parts = {id(row): group.parts for row, group in zip(rows, grouped.groups, strict=True)}
        in_order = [parts[id(row)] for row in table.rows]
        if cards := list(filter(measured.vendor_of, result.cards)):
            measured_kernels.extend(table, in_order, names, cards)
        else:
            counted_kernels.extend(table, in_order, names)
    return table


def _kernel_row(group: Group) -> Row:
    names, shapes = group.names(), group.shapes()
    row: Row = {"name": names[0] if len(names) == 1 else None} | group.times() | group.delay()
    row["work_sizes"] = _first_few(list(dict.fromkeys(map(spelt, shapes))), _MOST_SHAPES)
    row |= {"outliers": int(group["is_slow"].sum()), "kernel_names": _first_few(names, 1)}
    return row | sizes(shapes[0]) | group.cells


def _first_few(names: list[str], most: int) -> str:
    listed = ", ".join(names[:most])
    return f"{listed} and {len(names) - most:,} more" if len(names) > most else listed


def _label_variants(result: Result, rows: list[Row]) -> bool:
    """Replaces the rows' variants by labels where a name has several, and returns if any has."""
    known = kernel_variants.of_result(result)
    for row in rows:
        variant, labels = row["variant"], known[row["name"]]
        row["variant"] = labels[variant] if len(labels) > 1 else None
        row.setdefault("build", variant.build)
    return any(row["variant"] for row in rows)


def sizes(shape: Shape) -> Row:
    """Returns the keys of a row that say how large a launch was."""
    row: Row = {
        "global_size": list(shape.global_size),
        "local_size": list(shape.local_size) or None,
    }
    resources = {"registers": shape.registers, "shared_bytes": shape.shared_bytes}
    return row | (resources if shape.registers else {})


def transfer_facts(purpose: int, size: int, duration_ns: int) -> Row:
    """Returns the direction and the bandwidth of one or more transfers."""
    # A mapping may move nothing at all.
    has_rate = duration_ns and purpose not in (Purpose.MAP, Purpose.UNMAP, Purpose.MIGRATE)
    return {
        "direction": Purpose(purpose).name.lower().replace("_", " "),
        "bytes": size,
        "bytes_per_second": round(size / duration_ns * 1e9) if has_rate else None,
    }


def host_memory(purpose: int, is_pageable: Collection[bool], is_known: bool) -> str | None:
    """Returns whether the host's memory of some copies was pinned. Only a vendor's API says."""
    if not is_known or purpose not in (Purpose.HOST_TO_DEVICE, Purpose.DEVICE_TO_HOST):
        return None
    return "pageable" if all(is_pageable) else "both" if any(is_pageable) else "pinned"


def transfers(result: Result, selection: Selection, group_by: Sequence[str] = ()) -> Table:
    """Returns the statistics and the bandwidth of each kind of transfer."""
    keys = list(dict.fromkeys([trace_keys.NAME, *group_by]))
    has_gpu = any(card.index.trace.lists.gpus for card in result.cards)
    grouped = trace_groups.by_keys(result, selection, TRANSFERS, COMMAND_LABELLERS, keys)
    rows: list[Row] = []
    for group in grouped.groups:
        row: Row = {"name": group.names()[0]} | group.times() | group.delay() | group.cells
        if has_gpu:
            lists = group.parts[0].lists
            is_known = lists.texts[group["device"][0]] in lists.gpus
            kinds = np.unique(group["is_pageable"]).tolist()
            row["host_memory"] = host_memory(group["purpose"][0], kinds, is_known)
        rows.append(
            row | transfer_facts(group["purpose"][0], group.bytes_inside(), row["total_ns"])
        )
    notes = _notes(result, selection, grouped, "transfer", "transfers")
    pinning = [HOST_MEMORY] if has_gpu else []
    return _ranked([*OF_TRANSFER, *pinning, *grouped.columns, CALL], rows, notes)


def api(result: Result, selection: Selection, group_by: Sequence[str] = ()) -> Table:
    """Returns the statistics and the errors of each API function."""
    keys = list(dict.fromkeys([trace_keys.NAME, *group_by]))
    grouped = trace_groups.by_keys(result, selection, CALLS, trace_keys.OF_CODE, keys)
    rows: list[Row] = []
    for group in grouped.groups:
        has_failed = (statuses := group["status"]) < 0
        kinds = [error_name(status) for status in np.unique(statuses[has_failed]).tolist()]
        errors = {"errors": int(group["count"][has_failed].sum()), "error_names": kinds}
        rows.append({"name": group.names()[0]} | group.times() | errors | group.cells)
    notes = _notes(result, selection, grouped, "call", "calls")
    if not trace_keys.OF_CODE.keys().isdisjoint([*group_by, *selection.patterns]):
        notes.append("Only the calls that enqueue a command or wait for one have a stack.")
    return _ranked([Column("errors", "Errors", Unit.COUNT), *grouped.columns, CALL], rows, notes)
