"""The lanes that come from samples and context switches."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from cardprof.analysis.select import keys
from cardprof.analysis.select.keys import Values
from cardprof.analysis.select.samples import Samples
from cardprof.analysis.select.selection import Selection
from cardprof.analysis.select.spans import to_session_ns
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


def _rates(samples: Samples, key: str, thread: int | None, is_cpu_time: bool) -> Rates:
    card = samples.card
    of_thread = slice(None) if thread is None else samples.column("thread") == thread
    names: Sequence[Values | None]
    if key in keys.CODE_KEYS:
        labels = keys.label(card, [key])
        numbers = labels.innermost.astype(np.uint8)[samples.column("location")[of_thread]]
        names = labels.values
    else:
        numbers, names = samples.column(key)[of_thread], keys.SAMPLE_KEYS[key].read(card)[1]
    times, periods = samples.column("time")[of_thread], samples.column("period")[of_thread]
    series = {}
    for number, values in enumerate(names):
        if values and (rows := numbers == number).any():
            series[values[0] or "unknown"] = to_session_ns(card, times[rows]), periods[rows]
    series = dict(sorted(series.items(), key=lambda item: -item[1][1].sum(dtype=float)))
    if not is_cpu_time:
        return Rates(series)
    cores = card.index.summary.cpus if thread is None else 1
    return Rates(series, round(_FEWEST_PERIODS * periods.mean()), cores * 1e9)


def of_samples(samples: Samples, name: str) -> Iterator[Lane]:
    """Yields the lane of an event's samples, and without context switches one for each thread."""
    summary = samples.card.index.summary
    if not len(threads := samples.column("thread")):
        return
    event = next(known for known in summary.events if known.name == name)
    key, title = ("stall", "GPU samples") if event.is_gpu else ("category", "Samples")
    facts = {"unit": "ns/s" if event.is_time else f"{name}/s", "key": key}
    is_cpu_time = event.is_time and not event.is_gpu and samples.card is samples.card.whole
    rates = partial(_rates, samples, key, is_cpu_time=is_cpu_time)
    yield Lane(OVERVIEW, title, partial(rates, None), facts=facts)
    if not (summary.has_switches or event.is_gpu):
        counts = np.bincount(threads)
        for number in np.argsort(-counts)[: np.count_nonzero(counts)].tolist():
            thread = summary.threads[number]
            yield Lane(THREADS, thread.name, partial(rates, number), thread, facts)
