"""What was recorded, where, and how much was lost."""

import shlex

import msgspec

from cardprof.analysis.notes import card_context
from cardprof.analysis.notes.losses import lost_samples
from cardprof.analysis.notes.samples import cut_stack_notes
from cardprof.analysis.select.samples import Samples
from cardprof.analysis.select.selection import Selection, event_names, matches, select
from cardprof.analysis.sums.sums import amounts
from cardprof.analysis.table import Column, Row, Table, Unit
from cardprof.results.index.summary import CounterSummary, Total
from cardprof.results.result import Card, Result

_COLUMNS = [
    Column("card", "Card"),
    Column("event", "Event"),
    Column("samples", "Samples", Unit.COUNT),
    Column("lost", "Lost", Unit.COUNT),
    Column("frequency_hz", "Hz", Unit.COUNT),
    Column("count", "Count", Unit.DECIMAL),
    Column("measured_share", "Measured", Unit.SHARE),
    Column("duration_ns", "Duration", Unit.NANOSECONDS),
]


def info(result: Result, selection: Selection) -> Table:
    """Returns a row for each sampled or counted event of each card."""
    rows: list[Row] = []
    wanted = selection.patterns.get("card", ["*"])
    events = event_names(result)
    counters = {counter.name for card in result.cards for counter in card.index.summary.counters}
    is_counted = selection.event in counters
    if selection.event:
        events = [selection.event if is_counted else select(result, selection).event]
    for card in (c for c in result.cards if matches("card", (c.entry.name,), wanted)):
        for number, event in enumerate(card.index.summary.events):
            if event.name in events:
                rows.append(_row(card, number, selection))
        rows += [
            _counter_row(card, counter, selection)
            for counter in card.index.summary.counters
            if selection.event in (None, counter.name)
        ]
    if selection.event and not is_counted and (selected := select(result, selection)).derived:
        rows += [_derived_row(samples, selected.event, selection) for samples in selected.cards]
    notes = [sentence for card in result.cards for sentence in _described(card)]
    if any(row["lost"] is None for row in rows):
        notes.append(
            "The number of lost samples is unknown where Linux is older than 6.0, the data ends "
            "early, or perf did not count them."
        )
    if len(result.cards) > 1:
        notes += [_aligned(card) for card in result.cards if card.clock.error_ns is not None]
    if folders := result.folder.manifest.search.dirs:
        notes.append(f"Search directories: {', '.join(map(str, folders))}.")
    notes += cut_stack_notes(result)
    return Table(_COLUMNS, rows, notes)


def _row(card: Card, number: int, selection: Selection) -> Row:
    summary = card.index.summary
    event, (lost, at_least) = summary.events[number], lost_samples(card, number)
    samples = event.samples
    if selection.is_partial:
        chosen = select(card.result, Selection(selection.patterns, selection.time_ns, event.name))
        samples = sum(
            int(s.column("count")[s.column("event") == number].sum())
            for s in chosen.cards
            if s.card is card
        )
    return {
        "card": card.entry.name,
        "event": event.name,
        "samples": samples,
        "unsampled": None if selection.is_partial else event.unsampled,
        "lost": lost,
        "lost_at_least": at_least,
        "frequency_hz": event.frequency_hz or None,
        "period": event.period or None,
        "mode": "sampled",
        "unit": "ns" if event.is_time else None,
        **_of_session(card, event.total, selection),
    }


def _derived_row(samples: Samples, event: str, selection: Selection) -> Row:
    count, weight_ns = amounts(samples)
    row = _counter_row(samples.card, CounterSummary(event, "ns", 1), selection)
    return row | {"samples": count, "mode": "derived", "count": int(weight_ns)}


def _counter_row(card: Card, counter: CounterSummary, selection: Selection) -> Row:
    return {
        "card": card.entry.name,
        "event": counter.name,
        "samples": 0,
        "unsampled": 0,
        "lost": 0,
        "lost_at_least": 0,
        "frequency_hz": None,
        "period": None,
        "mode": "counted",
        "unit": counter.unit or None,
        **_of_session(card, counter.total, selection),
    }


def _of_session(card: Card, total: Total | None, selection: Selection) -> Row:
    summary, count = card.index.summary, None
    if total and total.measured_share and not selection.is_within_cards:
        count = int(total.value) if total.value.is_integer() else total.value
    return {
        "count": count,
        "measured_share": total.measured_share if total else None,
        "throttles": summary.throttles,
        "context": card_context.as_row(summary),
        "start_ns": card.start_on_host_ns - card.result.start_on_host_ns,
        "duration_ns": round(summary.duration_ns * card.clock.rate),
        "clock_error_ns": card.clock.error_ns,
        "call_graph": summary.call_graph,
        "cut_stacks": summary.cut_stacks,
        "trace_losses": summary.trace_losses,
        "survivors": msgspec.to_builtins(summary.survivors),
        "exit_code": summary.exit_code,
        "signal": summary.signal,
        "cut_short": card.entry.problem or summary.cut_short or None,
    }


def _described(card: Card) -> list[str]:
    summary = card.index.summary
    if not summary.events:
        return []
    machine = (
        f"{summary.hostname}, {summary.architecture}, {summary.cpus} CPUs, Linux "
        f"{summary.linux_release}"
    )
    targets = {"all": "every process", "pid": "a running process", "cgroup": "a cgroup's processes"}
    what = (targets | {"store": "windows for a store"}).get(summary.target)
    sentences = [
        f"{card.entry.name} ({machine}): {summary.recorder} recorded "
        f"{what or shlex.join(summary.command) or 'it'}."
    ]
    sentences += card_context.described(summary)
    if summary.variables:
        sentences.append(f"Variables set: {shlex.join(summary.variables)}.")
    return sentences


def _aligned(card: Card) -> str:
    error_ms, drift = (card.clock.error_ns or 0) / 1e6, (1 / card.clock.rate - 1) * 1e6
    return (
        f"{card.entry.name}'s times are right to within {error_ms:.2f} ms; a drift of "
        f"{drift:+.0f} ppm was corrected."
    )
