"""The bandwidth on each of a GPU's paths to memory, against its peak."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cardprof.analysis.gpu import attribution, readings
from cardprof.analysis.gpu.attribution import Attributed, Part
from cardprof.analysis.gpu.readings import Readings
from cardprof.analysis.select.selection import Selection
from cardprof.analysis.select.spans import chosen_cards
from cardprof.analysis.select.window import Window
from cardprof.analysis.table import Column, Row, Table, Unit, percent
from cardprof.analysis.trace import trace_rows
from cardprof.analysis.trace.trace_cells import WORK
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
# Without a trace, a copy shows by its traffic, as a share of the peak. On an H100, the driver's and
# the counters' own traffic stays below this in 99 readings of 100. DRAM's writes are no sign, since
# the driver clears new memory.
_LEAST_TRAFFIC = 0.02
_SIGNS_OF_A_COPY = ("dram_read_share", "pcie_read_share", "pcie_write_share")


class _Measured(NamedTuple):
    """Some of a GPU's readings, and the time in each that its counts are spread over."""

    rows: Array
    busy_ns: Array
    note: str

    @classmethod
    def whole(cls, gpu: Readings, rows: Array, note: str) -> "_Measured":
        return cls(rows, gpu.ends[rows] - gpu.starts[rows], note)


def paths(result: Result, selection: Selection) -> Table:
    """Returns a row for each path of each GPU.

    It covers the time in which the device had work, or in which only the selected commands ran.
    """
    # A reading may reach across the window's edge, so the window cuts readings and not commands.
    timeless = replace(selection, time_ns=None)
    chosen, notes = trace_rows.select(result, timeless, WORK, trace_rows.OF_COMMANDS)
    cards = chosen_cards(result, selection)
    rows: list[Row] = []
    for traced in (traced for traced in chosen if any(traced.card is card for card in cards)):
        for gpu in readings.of_card(traced.card):
            measured = _measured(gpu, traced, selection)
            rows += _with_dram_share(
                list(_rows(gpu, measured, Window.of(gpu.card, selection.time_ns)))
            )
            notes.append(measured.note)
    if rows:
        notes.append("pcie_read is what the GPU received. DRAM's reads and writes share one peak.")
    elif not any(readings.of_card(card) for card in result.cards):
        notes.append("There are no GPU counters here. Record with --analysis gpu-counters.")
    else:
        notes.append("No traffic was measured for this selection.")
    return Table(_COLUMNS, rows, notes)


def _with_dram_share(rows: list[Row]) -> list[Row]:
    """Gives a GPU's rows of DRAM the share of their one peak that they reach together."""
    dram = [row for row in rows if row["path"].startswith("dram_") and row["share"] is not None]
    for row in dram:
        row["dram_share"] = min(sum(each["share"] for each in dram), 1)
    return rows


def _measured(gpu: Readings, traced: Traced, selection: Selection) -> _Measured:
    """Returns the readings that count the selected commands, and a note that says which."""
    if not len(gpu.work[0]):
        return _Measured.whole(
            gpu,
            _seen_working(gpu),
            f"Nothing was traced on {gpu.label}, so these are the whole device's counters under "
            "any filter. Means are over the time in which they show a kernel or a copy.",
        )
    ran_here = gpu.ran_here(traced["device"])
    if ran_here.sum() == len(gpu.work[0]) and "kernel" not in selection.patterns:
        selected = "selected " if selection.time_ns else ""
        note = f"Means are over the {selected}time in which the device had work."
        return _Measured.whole(gpu, np.flatnonzero(gpu.commands_touching), note)
    nothing = np.empty(0, np.intp)
    if not ran_here.any():
        return _Measured.whole(gpu, nothing, f"None of the selected work ran on {gpu.label}.")
    part = Part(gpu, traced["start"][ran_here], traced["end"][ran_here])
    together = Attributed("", [part], int((part.ends - part.starts).sum()), len(part.starts))
    if together.problem:
        why = attribution.explanation(together.problem, gpu.vendor)
        note = f"The selected work has no counters on {gpu.label}: {why}."
        return _Measured.whole(gpu, nothing, note)
    note = (
        "Bytes and means are of the time in which the selected kernels and transfers ran alone on "
        f"{gpu.label}, which is {percent(together.measured_share)} of their time."
    )
    return _Measured(part.rows, part.busy_ns, note)


def _seen_working(gpu: Readings) -> Array:
    """Returns the readings in which the counters themselves show a kernel or a copy."""
    shares = gpu.vendor.metrics.shares
    if shares["active_sms"].part not in gpu:
        return np.arange(len(gpu.table))
    is_working = gpu[shares["active_sms"].part] > 0
    for count, peak, _ in (shares[name] for name in _SIGNS_OF_A_COPY):
        if count in gpu and peak in gpu:
            is_working |= gpu[count] > _LEAST_TRAFFIC * gpu[peak]
    return np.flatnonzero(is_working)


def _rows(gpu: Readings, measured: _Measured, window: Window) -> Iterator[Row]:
    is_inside = window.touches(gpu.starts[measured.rows], gpu.ends[measured.rows])
    rows = measured.rows[is_inside]
    starts, ends = gpu.starts[rows], gpu.ends[rows]
    seconds, shares_inside = (ends - starts) / 1e9, window.inside_ns(starts, ends) / (ends - starts)
    if not (busy_ns := float(measured.busy_ns[is_inside] @ shares_inside)):
        return
    metrics = gpu.vendor.metrics
    for path, metric in metrics.paths.items():
        if metric not in gpu:
            continue
        amounts, peak = gpu.at(metric, rows), None
        size = float(amounts @ shares_inside)
        rate = round(size / busy_ns * 1e9)
        highest = max(round((amounts / seconds).max()), rate)
        if (peak_metric := metrics.shares[f"{path}_share"].whole) in gpu:
            peak = round(gpu.at(peak_metric, rows).sum() / seconds.sum()) or None
        if peak:  # A reading's edges are inexact, and so is what a part of it holds.
            rate, highest = min(rate, peak), min(highest, peak)
        yield {
            "card": gpu.card.entry.name,
            "device": gpu.label,
            "path": path,
            "bytes": round(size),
            "bytes_per_second": rate,
            "highest_bytes_per_second": highest,
            "peak_bytes_per_second": peak,
            "share": peak and rate / peak,
        }
