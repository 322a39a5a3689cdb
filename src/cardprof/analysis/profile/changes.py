"""What a re-resolve changed. It reads no samples."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from cardprof.analysis.notes.names import naming_note, rejection_notes
from cardprof.analysis.table import Column, Table, Unit
from cardprof.results.result import Result

_COLUMNS = [
    Column("named_before", "Named before", Unit.COUNT),
    Column("named", "Named now", Unit.COUNT),
    Column("unnamed", "Unnamed", Unit.COUNT),
    Column("module", "Module"),
]


@dataclass
class Tally:
    """By module: samples with and without names, and functions with names (callers too)."""

    named: Counter[str]
    unnamed: Counter[str]
    functions: Counter[str]
    cut_stacks: int

    @classmethod
    def of(cls, result: Result) -> "Tally":
        tally = cls(
            Counter(), Counter(), Counter(), sum(c.index.summary.cut_stacks for c in result.cards)
        )
        for card in result.cards:
            counts = np.bincount(card.names.function_of_location, card.index.self_samples)
            for function, count in zip(card.names.functions, counts.tolist(), strict=False):
                is_named = function.explanation < 0
                samples = tally.named if is_named else tally.unnamed
                samples[function.module] += int(count)
                tally.functions[function.module] += 1 if is_named else 0
        return tally


def changes(result: Result, before: Tally) -> Table:
    """Returns a row for each module whose names differ from those `before`."""
    now = Tally.of(result)
    rows = [
        {
            "module": module,
            "named_before": before.named[module],
            "named": now.named[module],
            "unnamed": now.unnamed[module],
        }
        for module in sorted(
            before.functions.keys() | now.functions.keys(),
            key=lambda m: (before.named[m] - now.named[m], m),
        )
        if (before.named[module], before.functions[module])
        != (now.named[module], now.functions[module])
    ]
    notes = rejection_notes(result)
    if now.cut_stacks != before.cut_stacks:
        notes.append(f"Cut stacks went from {before.cut_stacks:,} to {now.cut_stacks:,}.")
    elif not rows:
        notes.append("Nothing changed.")
    missing = now.unnamed.total()
    notes.append(naming_note(result, missing / max(missing + now.named.total(), 1)))
    return Table(_COLUMNS, rows, notes)
