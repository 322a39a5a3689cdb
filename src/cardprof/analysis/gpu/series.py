"""A GPU's counters over time."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cardprof.analysis.gpu import readings
from cardprof.analysis.gpu.readings import Readings
from cardprof.analysis.select.selection import Selection
from cardprof.analysis.select.spans import chosen_cards, to_session_ns
from cardprof.analysis.select.window import Window
from cardprof.analysis.table import Row
from cardprof.results.result import Card, Result
from cardprof.results.trace.arrays import Array

_MOST_DEFAULT_SPANS = 1000
_SHOWN_SHARES = ("occupancy", "active_sms")


class Series(NamedTuple):
    """One quantity over time. Times are the card's, like those of its samples and trace."""

    name: str
    unit: str
    device: str
    start: Array
    end: Array
    value: Array
    peak: Array | None = None  # The most that the value could have been.


def series(card: Card) -> list[Series]:
    """Returns the series of all the card's GPUs, with a value for each reading."""
    return [each for gpu in readings.of_card(card) for each in _of(gpu, np.arange(len(gpu.table)))]


def _of(gpu: Readings, firsts: Array, stop: int | None = None) -> Iterator[Series]:
    """Yields one GPU's series. Each value covers the readings from one of `firsts` to the next."""
    lasts = np.append(firsts[1:], stop or len(gpu.table)) - 1

    def sums(values: Array) -> Array:
        return np.add.reduceat(values[:stop], firsts)

    def made(name: str, unit: str, values: Array, peak: Array | None = None) -> Series:
        return Series(name, unit, gpu.label, gpu.starts[firsts], gpu.ends[lasts], values, peak)

    metrics = gpu.vendor.metrics
    lengths = (gpu.ends - gpu.starts) / 1e9
    seconds = sums(lengths)
    for name in _SHOWN_SHARES:
        part, whole, _ = metrics.shares[name]
        if part in gpu and whole in gpu:
            shares = np.minimum(sums(gpu[part]) / np.maximum(sums(gpu[whole]), 1), 1)
            yield made(name, "share", shares, np.ones(len(firsts)))
    if asked := metrics.asked_for(gpu.device.metrics):
        for metric in asked:
            unit = gpu.device.metrics[metric]
            if metrics.is_ratio(metric):
                yield made(metric, unit, sums(gpu[metric] * lengths) / seconds)
            else:
                yield made(metric, f"{unit}/s", sums(gpu[metric]) / seconds)
        return
    if metrics.bank_conflicts in gpu:
        yield made("bank_conflicts", "conflicts/s", sums(gpu[metrics.bank_conflicts]) / seconds)
    for path, metric in metrics.paths.items():
        peak_metric = metrics.shares[f"{path}_share"].whole
        if metric in gpu and peak_metric in gpu:
            rates = (sums(gpu[name]) / seconds for name in (metric, peak_metric))
            yield made(path, "bytes/s", *rates)


def _selected(gpu: Readings, selection: Selection) -> slice:
    """Returns the readings in the selected time."""
    window = Window.of(gpu.card, selection.time_ns)
    first = int(np.searchsorted(gpu.ends, window.first_ns, "right"))
    return slice(first, max(int(np.searchsorted(gpu.starts, window.end_ns)), first))


def over_time(
    result: Result, selection: Selection, step_ns: int | None
) -> tuple[list[Row], list[str]]:
    """Returns a row for each span of each GPU's series, and notes."""
    rows: list[Row] = []
    notes = {}
    for card in chosen_cards(result, selection):
        devices = readings.of_card(card)
        for gpu in devices:
            if (span := _selected(gpu, selection)).stop == span.start:
                continue
            starts = gpu.starts[span] - gpu.starts[span.start]
            step = step_ns or max(int(starts[-1]) // _MOST_DEFAULT_SPANS, 1)
            firsts = span.start + np.flatnonzero(np.diff(starts // step, prepend=-1))
            if not step_ns and len(firsts) < len(starts):
                notes["A row averages several of the GPU's readings; --step sets its length."] = 0
            for each in _of(gpu, firsts, span.stop):
                rows += _rows(card, each, f" ({gpu.label})" if len(devices) > 1 else "")
    if rows:
        notes["A GPU's values are of the whole device: shares, or else amounts a second."] = 0
    return rows, list(notes)


def _rows(card: Card, curve: Series, suffix: str) -> Iterator[Row]:
    """Yields a row for each span in which the value held."""
    firsts = np.flatnonzero(np.append(True, curve.value[1:] != curve.value[:-1]))
    starts = to_session_ns(card, curve.start[firsts]).tolist()
    ends = to_session_ns(card, curve.end[np.append(firsts[1:], 0) - 1]).tolist()
    peaks = [None] * len(firsts) if curve.peak is None else curve.peak[firsts].tolist()
    shared = {"card": card.entry.name, "device": curve.device, "unit": curve.unit}
    for start, end, value, peak in zip(
        starts, ends, curve.value[firsts].tolist(), peaks, strict=True
    ):
        row = {"name": curve.name + suffix, "start_ns": start, "end_ns": end, "value": value}
        yield row | shared | {"peak": peak}
