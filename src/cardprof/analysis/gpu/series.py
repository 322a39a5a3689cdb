"""A GPU's counters over time."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cardprof.analysis.gpu import measures, readings
from cardprof.analysis.gpu.readings import Readings
from cardprof.analysis.select.selection import Selection
from cardprof.analysis.select.spans import chosen_cards, to_session_ns
from cardprof.analysis.table import Row
from cardprof.common import cupti
from cardprof.results.result import Card, Result
from cardprof.results.trace.arrays import Array

_MOST_DEFAULT_SPANS = 1000
_SHOWN_SHARES = ("occupancy", "active_sms")


class Series(NamedTuple):
    """Times are the card's, like those of its samples and trace."""

    name: str
    unit: str
    device: str
    start: Array
    end: Array
    value: Array
    peak: Array | None = None  # The most that the value could have been.


def series(card: Card) -> list[Series]:
    """With a value for each reading."""
    return [each for own in readings.of_card(card) for each in _of(own, np.arange(len(own.table)))]


def _of(own: Readings, firsts: Array, stop: int | None = None) -> Iterator[Series]:
    """Each value covers the readings from one of `firsts` to the next."""
    lasts = np.append(firsts[1:], stop or len(own.table)) - 1

    def sums(values: Array) -> Array:
        return np.add.reduceat(values[:stop], firsts)

    def made(name: str, unit: str, values: Array, peak: Array | None = None) -> Series:
        return Series(name, unit, own.label, own.starts[firsts], own.ends[lasts], values, peak)

    lengths = (own.ends - own.starts) / 1e9
    seconds = sums(lengths)
    for name in _SHOWN_SHARES:
        part, whole, _ = measures.SHARES[name]
        if part in own and whole in own:
            shares = np.minimum(sums(own[part]) / np.maximum(sums(own[whole]), 1), 1)
            yield made(name, "share", shares, np.ones(len(firsts)))
    if asked := measures.asked_for(own.device.metrics):
        for metric in asked:
            unit = own.device.metrics[metric]
            if measures.is_ratio(metric):
                yield made(metric, unit, sums(own[metric] * lengths) / seconds)
            else:
                yield made(metric, f"{unit}/s", sums(own[metric]) / seconds)
        return
    if cupti.CONFLICTS in own:
        yield made("bank_conflicts", "conflicts/s", sums(own[cupti.CONFLICTS]) / seconds)
    for path, metric in cupti.PATHS.items():
        if metric in own and metric + cupti.PEAK in own:
            rates = (sums(own[name]) / seconds for name in (metric, metric + cupti.PEAK))
            yield made(path, "bytes/s", *rates)


def selected(own: Readings, selection: Selection) -> slice:
    """The readings in the selected time."""
    first_ns, last_ns = map(own.card.to_column_ns, selection.time_ns or (0, math.inf))
    first = int(np.searchsorted(own.ends, first_ns, "right"))
    return slice(first, max(int(np.searchsorted(own.starts, last_ns)), first))


def over_time(
    result: Result, selection: Selection, step_ns: int | None
) -> tuple[list[Row], list[str]]:
    rows: list[Row] = []
    notes = {}
    for card in chosen_cards(result, selection):
        devices = readings.of_card(card)
        for own in devices:
            if (span := selected(own, selection)).stop == span.start:
                continue
            starts = own.starts[span] - own.starts[span.start]
            step = step_ns or max(int(starts[-1]) // _MOST_DEFAULT_SPANS, 1)
            firsts = span.start + np.flatnonzero(np.diff(starts // step, prepend=-1))
            if not step_ns and len(firsts) < len(starts):
                notes["A row averages several of the GPU's readings; --step sets its length."] = 0
            for each in _of(own, firsts, span.stop):
                rows += _rows(card, each, f" ({own.label})" * (len(devices) > 1))
    if rows:
        notes["A GPU's values are of the whole device: shares, or else amounts a second."] = 0
    return rows, list(notes)


def _rows(card: Card, own: Series, suffix: str) -> Iterator[Row]:
    """One for each span in which the value held."""
    firsts = np.flatnonzero(np.append(True, own.value[1:] != own.value[:-1]))
    starts = to_session_ns(card, own.start[firsts]).tolist()
    ends = to_session_ns(card, own.end[np.append(firsts[1:], 0) - 1]).tolist()
    peaks = [None] * len(firsts) if own.peak is None else own.peak[firsts].tolist()
    shared = {"card": card.entry.name, "device": own.device, "unit": own.unit}
    for start, end, value, peak in zip(
        starts, ends, own.value[firsts].tolist(), peaks, strict=True
    ):
        row = {"name": own.name + suffix, "start_ns": start, "end_ns": end, "value": value}
        yield row | shared | {"peak": peak}
