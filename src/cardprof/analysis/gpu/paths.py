"""The bandwidth on each of a GPU's paths to memory, against its peak."""

from collections.abc import Iterator

import numpy as np

from cardprof.analysis.gpu import attribution, readings, series
from cardprof.analysis.gpu.attribution import Attributed, Part
from cardprof.analysis.gpu.readings import Readings
from cardprof.analysis.select.selection import Selection
from cardprof.analysis.table import Column, Row, Table, Unit
from cardprof.analysis.trace import kernels, trace_rows
from cardprof.analysis.trace.trace_rows import Traced
from cardprof.results.result import Result
from cardprof.results.trace.arrays import Array

_COLUMNS = [
    Column("bytes", "Bytes", Unit.COUNT),
    Column("bytes_per_second", "Mean", Unit.BYTES_A_SECOND),
    Column("highest_bytes_per_second", "Highest", Unit.BYTES_A_SECOND),
    Column("peak_bytes_per_second", "Peak", Unit.BYTES_A_SECOND),
    Column("share", "Mean/peak", Unit.SHARE),
    Column("path", "Path"),
    Column("device", "Device"),
]


def paths(result: Result, selection: Selection) -> Table:
    """Returns a row for each path of each GPU.

    It covers the time in which the device had work, or else in which the selected kernels ran.
    """
    chosen, notes = trace_rows.select(
        result, selection, kernels.launches, {"kernel": trace_rows.by_name}
    )
    is_narrow = bool(selection.patterns.keys() - {"card"})
    rows: list[Row] = []
    for traced in chosen:
        for gpu in readings.of_card(traced.card):
            if not is_narrow:
                rows += _rows(gpu, *_while_working(gpu, selection))
            elif part := _launches(gpu, traced, notes):
                rows += _rows(gpu, part.rows, part.busy_ns)
    if rows:
        when = "the selected kernels ran alone" if is_narrow else "the device had work"
        notes.append(
            f"Means are over the time in which {when}. pcie_read is what the GPU received. DRAM's "
            "reads and writes share one peak."
        )
    elif not any(readings.of_card(card) for card in result.cards):
        notes.append("There are no GPU counters here. Record with --analysis gpu-counters.")
    return Table(_COLUMNS, rows, notes)


def _while_working(gpu: Readings, selection: Selection) -> tuple[Array, Array]:
    rows = np.arange(len(gpu.table))[series.selected(gpu, selection)]
    if len(gpu.work[0]):
        rows = rows[gpu.commands_touching[rows] > 0]
    return rows, gpu.ends[rows] - gpu.starts[rows]


def _launches(gpu: Readings, traced: Traced, notes: list[str]) -> Part | None:
    if not (ran_here := gpu.ran_here(traced["device"])).any():
        return None
    part = Part(gpu, traced["start"][ran_here], traced["end"][ran_here])
    together = Attributed("", [part], int((part.ends - part.starts).sum()), len(part.starts))
    if together.problem:
        notes.append(
            f"The selected kernels have no counters on {gpu.label}: "
            f"{attribution.explanation(together.problem, gpu.vendor)}."
        )
    return None if together.problem else part


def _rows(gpu: Readings, rows: Array, busy_ns: Array) -> Iterator[Row]:
    seconds = (gpu.ends[rows] - gpu.starts[rows]) / 1e9
    metrics = gpu.vendor.metrics
    for path, metric in metrics.paths.items():
        if metric in gpu and busy_ns.sum():
            amounts, peak = gpu.at(metric, rows), None
            if (peak_metric := metrics.shares[f"{path}_share"].whole) in gpu:
                peak = round(gpu.at(peak_metric, rows).sum() / seconds.sum()) or None
            rate = round(amounts.sum() / busy_ns.sum() * 1e9)
            yield {
                "card": gpu.card.entry.name,
                "device": gpu.label,
                "path": path,
                "bytes": round(amounts.sum()),
                "bytes_per_second": rate,
                "highest_bytes_per_second": max(round((amounts / seconds).max()), rate),
                "peak_bytes_per_second": peak,
                "share": peak and rate / peak,
            }
