"""What changed between two results, and whether it is more than noise."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from cardprof.analysis.diff import diff_names, diff_noise, diff_spread, diff_variants
from cardprof.analysis.diff.diff_noise import Share
from cardprof.analysis.diff.diff_unnamed import UNNAMED
from cardprof.analysis.notes.samples import noun_of
from cardprof.analysis.notes.wording import quoted_path
from cardprof.analysis.profile import derived_notes
from cardprof.analysis.profile.hotspots import hotspots
from cardprof.analysis.select.keys import Values
from cardprof.analysis.select.selection import Selection, event_names, select
from cardprof.analysis.table import Column, Row, Table, Unit
from cardprof.analysis.trace import kernels
from cardprof.common.errors import CardprofError
from cardprof.common.text import counted
from cardprof.results.result import Result

_VERDICT = Column("verdict", "Verdict")
_RELATIVE = Column("relative_change", "Relative", Unit.CHANGE)


def _pair(key: str, unit: Unit, titles: tuple[str, str] = ("Before", "After")) -> list[Column]:
    return [Column(f"before_{key}", titles[0], unit), Column(f"after_{key}", titles[1], unit)]


@dataclass
class _Sum:
    samples: int = 0
    period: int = 0
    share: float = 0
    variance: float = 0  # Of the period, if that is measured.


Selections = tuple[Selection, Selection]  # Of the earlier result, and of the later.


class _Side:
    """The selected samples of one of the two results."""

    def __init__(self, result: Result, selection: Selection) -> None:
        self.result, self.selection = result, selection
        self.selected = select(result, selection)
        if not self.selected.count:
            fix = "Select more." if self.selected.derived else "Record for longer, or raise -F."
            raise CardprofError(
                f"{quoted_path(result)} has no {noun_of(self.selected)}s to compare. "
                + (" ".join(self.selected.notes) or fix)
            )
        self.is_measured = bool(self.selected.derived and self.selected.derived.is_exact)
        self.variance = 0.0  # Of all measured time. `sums` finds it.
        squares = sum(
            float((np.square(s.column("period"), dtype=np.float64) / s.column("count")).sum())
            for s in self.selected.cards
        )
        # A few heavy samples tell less than as many equal ones.
        self.effective_count = self.selected.weight**2 / squares if squares else self.selected.count
        self.step = self.selected.weight / self.effective_count

    def sums(
        self, group_by: Sequence[str], matcher: diff_names.Matcher, is_after: bool
    ) -> dict[Values, _Sum]:
        sums: dict[Values, _Sum] = defaultdict(_Sum)
        for row in hotspots(self.result, self.selection, group_by, totals=False).rows:
            if row["samples"]:
                total = sums[matcher.values(row, is_after)]
                total.samples += row["samples"]
                total.period += row["period"]
                total.share += row["share"]
        for samples in self.selected.cards if self.is_measured else ():
            for row, variance in diff_spread.variances(samples, group_by, self.selection.inline):
                sums[matcher.values(row, is_after)].variance += variance
                self.variance += variance
        return sums

    def variance_of(self, row: _Sum, absolute: bool) -> float:
        """Returns the variance of a row's measured time, or of its share."""
        if absolute:
            return row.variance
        whole = self.selected.weight, self.variance
        return diff_noise.variance_of_share(row.share, row.variance, *whole)


def _like_events(before: Result, after: Result, selections: Selections) -> list[Selection]:
    """Returns the selection for each result, or raises if their events cannot be compared."""
    known, selection = (event_names(before), event_names(after)), selections[0]
    if selection.event:
        chosen = [
            select(result, Selection(event=selection.event)).event for result in (before, after)
        ]
    else:
        chosen = [next(iter(names), "") for names in known]
        chosen[1] = chosen[0] if chosen[0] in known[1] else chosen[1]
    if all(chosen) and chosen[0] != chosen[1]:
        is_scope = len({name.partition(":")[0] for name in chosen}) == 1
        raise CardprofError(
            f"cannot compare {chosen[0]} in {quoted_path(before)} with {chosen[1]} in "
            f"{quoted_path(after)}: they "
            + ("cover different parts of the system" if is_scope else "measure different things")
            + "; choose an --event that both have, or record both with the same -e and privileges"
        )
    return [replace(each, event=n or None) for each, n in zip(selections, chosen, strict=True)]


def diff(
    before: Result,
    after: Result,
    selections: Selections,
    group_by: Sequence[str] = ("function",),
    absolute: bool = False,
    noise: float | None = None,
) -> Table:
    """Compares each row's self share, or with `absolute` its time or count of the event.

    `noise` replaces the usual allowance for the differences between runs.
    """
    old, new = map(_Side, (before, after), _like_events(before, after, selections))
    matcher, columns = (
        diff_names.Matcher(before, after, selections, group_by),
        diff_names.columns_of(group_by),
    )
    had, has = (
        old.sums(group_by, matcher, is_after=False),
        new.sums(group_by, matcher, is_after=True),
    )
    known = list(had | has)
    reach = diff_noise.deviations(len(known))
    usual = diff_noise.AMOUNT_ALLOWANCE if absolute else diff_noise.SHARE_ALLOWANCE
    allowance = usual if noise is None else noise
    rows = []
    for values in known:
        a, b = had[values], has[values]
        row: Row = {column.key: value for column, value in zip(columns, values, strict=True)}
        row |= {"before_samples": a.samples, "after_samples": b.samples}
        row |= {"before_share": a.share, "after_share": b.share}
        row |= {"before_period": a.period, "after_period": b.period}
        if absolute:
            chance = diff_noise.of_amounts(a.period, b.period, (old.step, new.step), reach)
            compared: tuple[float, float] = a.period, b.period
            allowed = allowance * a.period
        else:
            shares = Share(a.share, old.effective_count), Share(b.share, new.effective_count)
            chance = diff_noise.of_shares(*shares, reach)
            compared, allowed = (a.share, b.share), diff_noise.between_runs(*shares, allowance)
        if old.is_measured:  # Then whether a row exists at all is no matter of chance.
            variance = old.variance_of(a, absolute) + new.variance_of(b, absolute)
            chance = reach * math.sqrt(variance) if a.samples and b.samples else 0
            whole = old.selected.weight if absolute else 1
            chance = max(chance, diff_noise.NEGLIGIBLE_SHARE * whole)
        rows.append(row | _judged(*compared, chance, allowed))

    event = old.selected.event
    summaries = (samples.card.index.summary for samples in old.selected.cards)
    is_time = any(e.is_time for summary in summaries for e in summary.events if e.name == event)
    extent = f"{old.selected.count:,} to {counted(new.selected.count, 'sample')}"
    if old.selected.derived:
        extent = f"{derived_notes.time_of(old.selected)} to {derived_notes.time_of(new.selected)}"
    amount = Unit.NANOSECONDS if is_time else Unit.COUNT
    if absolute:
        measures = [*_pair("period", amount), Column("change", "Change", amount)]
    else:
        measures = [*_pair("share", Unit.SHARE), Column("change", "Change", Unit.CHANGE)]
    measures += [_RELATIVE, Column("noise", "Noise", amount if absolute else Unit.SHARE), _VERDICT]
    notes = [
        *dict.fromkeys(old.selected.notes + new.selected.notes),
        *matcher.notes,
        f"In all, {event} changed by {new.selected.weight / old.selected.weight - 1:+.1%}, from "
        f"{extent}." + ("" if absolute else " Shares hide that; --absolute compares the amounts."),
    ]
    if any(row.get("function") == UNNAMED for row in rows):
        notes.append(
            "Code without a name cannot be matched across builds. "
            "`cardprof why` says how to name it."
        )
    return _table(measures + columns, rows, notes)


def launches(
    before: Result, after: Result, selections: Selections, noise: float | None = None
) -> Table:
    """Compares each kernel's mean time from start to end."""
    tables = list(map(kernels.kernels, (before, after), selections))
    for result, table in zip((before, after), tables, strict=True):
        if not table.rows:
            raise CardprofError(
                f"{quoted_path(result)} has no launches to compare. " + " ".join(table.notes)
            )
    pairs = diff_variants.Pairs(before, after, selections)
    had, has = (
        {(r["name"], pairs.label(is_after, r["name"], r["variant"])): r for r in table.rows}
        for is_after, table in zip((False, True), tables, strict=True)
    )
    reach = diff_noise.deviations(len(had | has))
    allowance = diff_noise.AMOUNT_ALLOWANCE if noise is None else noise
    absent = dict.fromkeys(("count", "total_ns", "mean_ns", "deviation_ns"), 0)
    rows = []
    for kernel in had | has:
        a, b = had.get(kernel, absent), has.get(kernel, absent)
        row: Row = {"kernel": kernel[0], "variant": kernel[1] or None}
        for key in ("count", "total_ns", "mean_ns"):
            row |= {f"before_{key}": a[key], f"after_{key}": b[key]}
        counts, spread = (a["count"], b["count"]), (a["deviation_ns"], b["deviation_ns"])
        chance = diff_noise.of_means(spread, counts, reach) if all(counts) else 0
        rows.append(row | _judged(a["mean_ns"], b["mean_ns"], chance, allowance * a["mean_ns"]))
    columns = [
        *_pair("mean_ns", Unit.NANOSECONDS),
        Column("change", "Change", Unit.NANOSECONDS),
        _RELATIVE,
        Column("noise", "Noise", Unit.NANOSECONDS),
        _VERDICT,
        *_pair("count", Unit.COUNT, ("Launches", "Now")),
        Column("kernel", "Kernel"),
    ]
    notes = ["Times are the mean of a kernel's launches."]
    if any(row["noise"] is None for row in rows):
        notes.append("A single launch says nothing about its noise, so it is never marked.")
    return _table(columns, rows, notes)


def _judged(before: float, after: float, chance: float, allowed: float) -> Row:
    """Returns a row's change, its noise and its verdict."""
    change, noise = after - before, max(chance, allowed)
    if abs(change) <= noise:
        verdict = "noise" if abs(change) <= chance else "unsure"
    elif before and after:
        verdict = "MORE" if change > 0 else "LESS"
    else:
        verdict = "NEW" if after else "GONE"
    return {
        "change": change,
        "relative_change": change / before if before else None,
        "noise": noise if math.isfinite(noise) else None,
        "significant": abs(change) > noise,
        "verdict": verdict,
    }


def _table(columns: list[Column], rows: list[Row], notes: list[str]) -> Table:
    rows.sort(key=lambda row: (not row["significant"], -abs(row["change"]), -row["change"]))
    if any(row["verdict"] == "unsure" for row in rows):
        notes.append(
            "'unsure' marks a change that chance alone does not explain, but that two runs of "
            "one program can show. On a quiet machine, lower --noise."
        )
    changed = sum(row["significant"] for row in rows)
    notes.append(f"{counted(changed, 'row') if changed else 'Nothing'} changed beyond noise.")
    return Table(columns, rows, notes)
