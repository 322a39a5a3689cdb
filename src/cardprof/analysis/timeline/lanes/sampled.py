"""The lanes that come from samples and context switches."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from cardprof.analysis.select import keys
from cardprof.analysis.select.keys import Values
from cardprof.analysis.select.samples import Samples
from cardprof.analysis.select.selection import Selection
from cardprof.analysis.timeline import cpu_time
from cardprof.analysis.timeline.lanes.amounts import Load, Rates
from cardprof.analysis.timeline.lanes.lane import Lane
from cardprof.results.result import Card
from cardprof.results.trace.arrays import Array, groups

OVERVIEW, THREADS = "Overview", "Threads"
_FEWEST_PERIODS = 4  # Over fewer, a rate would show the rhythm of the sampling.


def _load(runs: Array, rows: Array | slice) -> Load:
    return Load(runs["start"][rows], runs["end"][rows])


def of_switches(card: Card) -> Iterator[Lane]:
    """Yields the lane of busy cores and a lane for each thread, if switches were recorded."""
    if not card.index.summary.has_switches:
        return
    whole = cpu_time.of_card(card, Selection())
    runs, lengths = whole.runs, whole.runs["end"] - whole.runs["start"]
    facts = {"unit": "cores", "most": whole.cpus}
    yield Lane(OVERVIEW, "Busy cores", partial(_load, runs, slice(None)), facts=facts)
    for rows in sorted(groups(runs["tid"]), key=lambda rows: -lengths[rows].sum()):
        thread = whole.thread(int(runs["tid"][rows[0]]))
        facts = {"unit": "running", "most": 1}
        yield Lane(THREADS, thread.name, partial(_load, runs, rows), thread, facts)


class _Sampled:
    """The selected samples, or one thread's, as the moments of `Rates`. `key` gives the series."""

    def __init__(self, samples: Samples, key: str, thread: int | None) -> None:
        self._card, self._rows = samples.card, samples.rows
        if thread is not None:
            is_it = np.arange(len(self._card.index.summary.threads)) == thread
            self._rows = samples.rows_in(samples.span, thread=is_it)
        values: Sequence[Values | None]
        self._series: Array
        if key in keys.CODE_KEYS:
            labels = keys.label(self._card, [key])
            self._column, self._series, values = "location", labels.innermost, labels.values
        else:
            values = keys.SAMPLE_KEYS[key].read(self._card)[1]
            self._column, self._series = key, np.arange(len(values))
        self.names: Sequence[str | None] = [
            (each[0] or "unknown") if each else None for each in values
        ]
        self.size = len(self._card.index.columns["time"][self._rows])

    def count_before(self, times: Array) -> Array:
        own = np.ceil(self._card.to_column_ns(times)).astype(np.int64)  # type: ignore[arg-type]
        rows = np.searchsorted(self._card.index.columns["time"], own)
        if isinstance(self._rows, slice):
            return np.asarray(np.clip(rows - self._rows.start, 0, self.size))
        return np.asarray(np.searchsorted(self._rows, rows))

    def read(self, places: Array | slice) -> tuple[Array, Array]:
        columns = (self._card.index.columns[name] for name in (self._column, "period"))
        if isinstance(self._rows, slice):
            numbers, periods = (column[self._rows][places] for column in columns)
        else:
            numbers, periods = (column[self._rows[places]] for column in columns)
        if isinstance(places, slice):  # It is a pass over all samples.
            self._card.index.release()
        return self._series.take(numbers), periods


def _rates(samples: Samples, key: str, thread: int | None, is_cpu_time: bool) -> Rates:
    moments = _Sampled(samples, key, thread)
    if not is_cpu_time:
        return Rates(moments)
    cores = samples.card.index.summary.cpus if thread is None else 1
    return Rates(moments, _FEWEST_PERIODS, cores * 1e9)


def of_samples(samples: Samples, name: str) -> Iterator[Lane]:
    """Yields the lane of an event's samples, and without context switches one for each thread."""
    summary = samples.card.index.summary
    if samples.is_empty:
        return
    event = next(known for known in summary.events if known.name == name)
    key, title = ("stall", "GPU samples") if event.is_gpu else ("category", "Samples")
    facts = {"unit": "ns/s" if event.is_time else f"{name}/s", "key": key}
    is_cpu_time = event.is_time and not event.is_gpu and samples.card is samples.card.whole
    rates = partial(_rates, samples, key, is_cpu_time=is_cpu_time)
    yield Lane(OVERVIEW, title, partial(rates, None), facts=facts)
    if not (summary.has_switches or event.is_gpu):
        counts = np.bincount(samples.column("thread"))
        for number in np.argsort(-counts)[: np.count_nonzero(counts)].tolist():
            thread = summary.threads[number]
            yield Lane(THREADS, thread.name, partial(rates, number), thread, facts)
