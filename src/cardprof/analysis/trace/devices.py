"""What each device spent its time on, and what the program built for it."""

import numpy as np

from cardprof.analysis.select.selection import Selection
from cardprof.analysis.table import Column, Row, Table, Unit, percent
from cardprof.analysis.trace import trace_cells, trace_rows
from cardprof.analysis.trace.trace_rows import Traced
from cardprof.common.text import counted
from cardprof.results.result import Card, Result
from cardprof.results.trace.errors import error_name
from cardprof.results.trace.records import Purpose
from cardprof.results.trace.tables import Columns
from cardprof.symbols.search.store import ResultFiles

_USES = ("compute", "transfer", "synchronisation", "idle")
# Any narrower selection would make the rest of the device's work look like idleness.
_WHOLE_DEVICE_KEYS = ("card",)


def _of_whole_devices(selection: Selection) -> Selection:
    patterns = {k: v for k, v in selection.patterns.items() if k in _WHOLE_DEVICE_KEYS}
    return Selection(patterns, selection.time_ns)


def _commands(card: Card) -> Columns:
    return card.index.trace.table("commands")


def devices(result: Result, selection: Selection) -> Table:
    """Returns how each device spent the time from its first command to its last.

    Time that commands share counts once.
    """
    chosen, notes = trace_cells.select(result, _of_whole_devices(selection), _commands)
    if selection.patterns.keys() - _WHOLE_DEVICE_KEYS:
        notes.append("Only --card and --time narrow this table, since it is of whole devices.")
    columns = [Column(f"{use}_ns", use.capitalize(), Unit.NANOSECONDS) for use in _USES]
    rows = [row for traced in chosen for row in _device_rows(traced)]
    return Table([*columns, Column("device", "Device")], rows, notes)


def _device_rows(traced: Traced) -> list[Row]:
    numbers, rows = traced["device"], []
    is_single = len(numbers) and numbers.min() == numbers.max()
    for number in (numbers[:1] if is_single else np.unique(numbers)).tolist():
        on_device = slice(None) if is_single else numbers == number
        firsts = np.array([Purpose.KERNEL + 1, Purpose.SYNCHRONISE], np.uint8)
        parts = np.split(
            traced["exclusive"][on_device], np.searchsorted(traced["purpose"][on_device], firsts)
        )
        busy = [int(part.sum()) for part in parts]
        span = int(traced["end"][on_device].max() - traced["start"][on_device].min())
        times = {f"{use}_ns": n for use, n in zip(_USES, [*busy, span - sum(busy)], strict=True)}
        names = {"card": traced.card.entry.name, "device": traced.lists.texts[number]}
        rows.append(names | times | {"span_ns": span})
    return rows


def build_rows(card: Card) -> Columns:
    """Returns the card's builds as a table of the trace, so that they can be selected."""
    traced_builds = card.index.trace.lists.builds
    fields = [
        (n, b.thread, b.start_ns, b.start_ns + b.duration_ns) for n, b in enumerate(traced_builds)
    ]
    columns = np.array(fields, np.int64).reshape(-1, 4).T
    table = dict(zip(("number", "thread", "start", "end"), columns, strict=True))
    return table | {"name": np.zeros(len(traced_builds), np.uint32)}


def builds(result: Result, selection: Selection) -> Table:
    """Returns a row for each OpenCL build, with the logs of those that failed as notes."""
    chosen, notes = trace_rows.select(result, selection, build_rows)
    rows = []
    for traced in chosen:
        files = traced.card.index.files

        def path(identity: str, files: ResultFiles = files) -> str | None:
            return str(files.path(identity)) if identity else None

        for row, (number,) in traced.listed("number"):
            build = traced.lists.builds[number]
            row |= {
                "name": build.call,
                "build": number,
                "error": error_name(build.status) if build.status else None,
                "options": build.options,
                "log": build.log,
                "kernels": build.kernels,
                "source": path(build.source),
                "includes": [{"path": p, "copy": path(kept)} for p, kept in build.includes.items()],
                "il": path(build.il),
                "binaries": [path(kept) for kept in build.binaries],
            }
            rows.append(row)
    rows.sort(key=lambda row: row["start_ns"])
    for row in rows:
        if row["error"] and row["log"].strip():
            notes += [f"The log of build {row['build']}:", *row["log"].strip().splitlines()]
    columns = [
        Column("build", "Build", Unit.NUMBER),
        Column("start_ns", "Start", Unit.MOMENT),
        Column("duration_ns", "Duration", Unit.NANOSECONDS),
        Column("error", "Error"),
        Column("kernels", "Kernels"),
        Column("options", "Options"),
    ]
    return Table(columns, rows, notes if rows else [*notes, "No OpenCL build was traced."])


def sentences(result: Result, selection: Selection) -> list[str]:
    """Returns the notes on each device's use, and on the time that builds took."""
    selection, said = _of_whole_devices(selection), []
    for row in devices(result, selection).rows:
        shares = (f"{use} {percent(row[f'{use}_ns'] / (row['span_ns'] or 1))}" for use in _USES)
        card = f"{row['card']}: " if len(result.cards) > 1 else ""
        said.append(
            f"{card}{row['device']}, over {row['span_ns'] / 1e9:.3f} s: {', '.join(shares)}."
        )
    chosen, _ = trace_rows.select(result, selection, build_rows)
    if count := sum(len(traced["start"]) for traced in chosen):
        seconds = sum(int((traced["end"] - traced["start"]).sum()) for traced in chosen) / 1e9
        said.append(f"Apart from that, {counted(count, 'build')} took {seconds:.3f} s.")
    return said
