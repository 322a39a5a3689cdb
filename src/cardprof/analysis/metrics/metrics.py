"""Adds a column for each event, and for each metric of an analysis, to the bottom-up table."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from cardprof.analysis.metrics import definitions
from cardprof.analysis.metrics.formula import Formula
from cardprof.analysis.select import keys
from cardprof.analysis.select.keys import Values
from cardprof.analysis.select.selection import Selection, comparable_events, matches, select
from cardprof.analysis.sums.sums import sums
from cardprof.analysis.table import Column, Row, Table, Unit, percent
from cardprof.proto.raw_pb2 import Analysis
from cardprof.results.index.summary import EventSummary
from cardprof.results.result import Card, Result

EVENT_KEY = "event:{}"
_EVERYTHING: Values = ("",) * 99  # Stands for all rows together, and equals no row's values.
_TOLERATED_THROTTLES = 0.1  # For each sample. Linux causes a few as it seeks a frequency.
_EXACT = 1 << 62  # As many samples as any metric could want.


@dataclass
class _Amount:
    count: float = 0
    samples: int = 0


_Amounts = dict[Values, _Amount]


def extend(
    table: Table, result: Result, selection: Selection, group_by: Sequence[str], name: str | None
) -> None:
    """Adds the columns of the events, and of the analysis `name` or else the recorded one."""
    stored = sorted(group_by, key=lambda key: key in keys.CODE_KEYS)
    row_keys = [column.key for column in keys.columns_of(stored)]
    sampled = {
        event: _sampled(result, replace(selection, event=event), group_by)
        for event in comparable_events(result, select(result, selection).event)
    }
    rows = {tuple(row[key] for key in row_keys): row for row in table.rows}
    for values in dict.fromkeys(values for amounts in sampled.values() for values in amounts):
        if values not in rows and values != _EVERYTHING:  # Only other events have seen it.
            nothing = {"samples": 0, "share": 0.0, "total_share": 0.0, "period": 0}
            rows[values] = {**dict(zip(row_keys, values, strict=True)), **nothing}
            table.rows.append(rows[values])
    for values, row in rows.items():
        for event, amounts in sampled.items():
            row[EVENT_KEY.format(event)] = round(amounts.get(values, _Amount()).count)

    columns = [Column(EVENT_KEY.format(event), event, Unit.COUNT) for event in sampled]
    analysis = definitions.load(name) if name else _recorded(result)
    if analysis and analysis.metrics:
        inputs = {
            wanted.name: _Input(result, selection, group_by, wanted, sampled)
            for wanted in analysis.inputs
        }
        columns = _add_metrics(analysis, inputs, rows, table.notes) or columns
    first_key = next(n for n, column in enumerate(table.columns) if column.key in row_keys)
    table.columns[first_key:first_key] = columns


def _recorded(result: Result) -> Analysis | None:
    """Returns the recorded analysis, with the events that any card chose for its inputs."""
    each = [Analysis.FromString(card.index.summary.analysis) for card in result.cards]
    if not (analyses := [analysis for analysis in each if analysis.inputs]):
        return None
    for other in analyses[1:]:
        for wanted, theirs in zip(analyses[0].inputs, other.inputs, strict=False):
            wanted.events.extend(set(theirs.events) - set(wanted.events))
            wanted.problem = wanted.problem or theirs.problem
    return analyses[0]


def _correction(event: EventSummary) -> float:
    """Returns the factor that makes up for the time without a counter, and for lost samples."""
    share = event.total.measured_share if event.total else 1
    return (1 + event.lost_at_least / max(event.samples, 1)) / (share or 1)


def _sampled(result: Result, selection: Selection, group_by: Sequence[str]) -> _Amounts:
    amounts: _Amounts = defaultdict(_Amount)
    for samples in select(result, selection).cards:
        event = next(e for e in samples.card.index.summary.events if e.name == selection.event)
        correction = _correction(event)
        for values, count, weight, _ in sums(samples, group_by, selection.inline).entries():
            for amount in (amounts[values], amounts[_EVERYTHING]):
                amount.count += weight * correction
                amount.samples += _EXACT if count and event.period == 1 else int(count)
    return dict(amounts)


class _Input:
    """One name of the formulas: its amount in each row, or why it has none."""

    def __init__(
        self,
        result: Result,
        selection: Selection,
        group_by: Sequence[str],
        wanted: Analysis.Input,
        sampled: dict[str, _Amounts],
    ) -> None:
        patterns = selection.patterns.get("card", ["*"])
        cards = [card for card in result.cards if matches("card", (card.entry.name,), patterns)]
        self.name, self.amounts = wanted.name, defaultdict[Values, _Amount](_Amount)
        self.is_exact = False  # A row without samples then had no events.
        self.only_overall = ""
        events = list(wanted.events) or ([] if wanted.problem else _matching(wanted, cards))
        self.problem = next(filter(None, (_problem(card, wanted, events) for card in cards)), "")
        for event in events:
            if event in sampled and not wanted.counted:
                summaries = [
                    e for card in cards for e in card.index.summary.events if e.name == event
                ]
                self.is_exact = all(e.period == 1 for e in summaries)
                for values, amount in sampled[event].items():
                    self._add(values, amount.count, amount.samples)
            elif selection.is_within_cards:
                self.problem = self.problem or f"{event} was only counted, so it cannot be filtered"
            else:
                self._add_counted(cards, event, by_card=list(group_by) == ["card"])

    def _add_counted(self, cards: list[Card], event: str, by_card: bool) -> None:
        if not by_card:
            self.only_overall = f"{event} was only counted, which serves only --group-by card"
        for card in cards:
            for counter in card.index.summary.counters:
                if counter.name == event and counter.total:
                    for values in (_EVERYTHING, (card.entry.name,)):
                        self._add(values, counter.total.value, _EXACT)

    def _add(self, values: Values, count: float, samples: int) -> None:
        self.amounts[values].count += count
        self.amounts[values].samples += samples

    def lack(self, values: Values, min_samples: int) -> str:
        """Returns why this row has no usable amount, or "" if it has one."""
        if self.problem or (self.only_overall and values != _EVERYTHING):
            return self.problem or self.only_overall
        if not self.is_exact and self.amounts[values].samples < min_samples:
            return f"fewer than {min_samples} samples of {self.name}"
        return ""


def _matching(wanted: Analysis.Input, cards: list[Card]) -> list[str]:
    """Returns the recorded events that fit an input's first spelling to have any.

    This serves results whose events were chosen by another analysis, by -e or by perf.
    """
    summaries = [card.index.summary for card in cards]
    known = [e.name for s in summaries for e in s.events] + [
        c.name for s in summaries for c in s.counters
    ]
    for spelling in wanted.spellings:
        bare = re.escape(re.sub(r"/(period|freq)=\w+/$", "", spelling.text))
        for form in (bare, rf"{bare}:\w+", rf"\w+/{bare}/\w*"):
            if found := [name for name in dict.fromkeys(known) if re.fullmatch(form, name, re.I)]:
                return found if form.startswith(r"\w") else found[:1]
    return []


def _problem(card: Card, wanted: Analysis.Input, events: list[str]) -> str:
    """Returns why a card's figures for an input cannot be used, or "" if they can."""
    summary = card.index.summary
    totals = [e.total for e in summary.events if e.name in events]
    totals += [c.total for c in summary.counters if c.name in events]
    has_samples = any(e.samples for e in summary.events if e.name in events)
    place = f"on {card.entry.name}, " if len(card.result.cards) > 1 else ""
    if not totals:
        return (
            place + (wanted.problem or f"{wanted.name} was not recorded") if summary.events else ""
        )
    if any(total and not total.measured_share for total in totals):
        return f"{place}no counter was ever free for {events[0]}"
    if has_samples and summary.throttles > _TOLERATED_THROTTLES * summary.samples:
        return f"{place}Linux throttled sampling, which skews events unequally; use a lower -F"
    if not has_samples and not any(total and total.value for total in totals):
        return f"{place}{events[0]} always read 0"
    return ""


def _add_metrics(
    analysis: Analysis, inputs: dict[str, _Input], rows: dict[Values, Row], notes: list[str]
) -> list[Column]:
    """Puts the metrics into the rows, adds their notes, and returns the columns to show."""
    columns, overall = [], []
    lacking: dict[str, list[str]] = defaultdict(list)
    everything: Row = {}
    rows = {**rows, _EVERYTHING: everything}
    for row in rows.values():
        row.update({metric.name: None for metric in analysis.metrics}, poor=[], unavailable={})
    for metric in analysis.metrics:
        formula = Formula(metric.formula)
        used = [inputs[name] for name in formula.names if name in inputs]
        for values, row in rows.items():
            _evaluate(metric, formula, used, values, row)
        if (value := everything[metric.name]) is not None:
            overall.append(
                f"{metric.title} {percent(value) if metric.is_share else f'{value:,.2f}'}"
            )
        if reason := everything["unavailable"].get(metric.name) or next(
            (one.only_overall for one in used if one.only_overall), ""
        ):
            lacking[reason].append(metric.title)
        else:
            unit = Unit.SHARE if metric.is_share else Unit.DECIMAL
            columns.append(Column(metric.name, metric.title, unit))
    if overall:
        notes.append(f"Overall: {', '.join(overall)}.")
    if any(row["poor"] for row in rows.values()):
        notes.append("! marks a poor value.")
    if any(c.key in row["unavailable"] for c in columns for row in rows.values()):
        notes.append("n/a: the row has too few samples of an event, or the formula divides by 0.")
    notes += [f"Unavailable: {', '.join(names)}: {why}." for why, names in lacking.items()]
    return columns


def _evaluate(
    metric: Analysis.Metric, formula: Formula, used: list[_Input], values: Values, row: Row
) -> None:
    lacks = [one.problem for one in used] + [one.lack(values, metric.min_samples) for one in used]
    if len(used) < len(formula.names):
        lacks.append("its formula names an unknown event")
    if reason := next(filter(None, lacks), ""):
        row["unavailable"][metric.name] = reason
    elif (value := formula.value({one.name: one.amounts[values].count for one in used})) is None:
        row["unavailable"][metric.name] = "its formula divides by 0"
    else:
        row[metric.name] = value
        if (metric.HasField("poor_above") and value > metric.poor_above) or (
            metric.HasField("poor_below") and value < metric.poor_below
        ):
            row["poor"].append(metric.name)
