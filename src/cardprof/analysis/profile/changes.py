"""What a re-resolve changed. It reads no samples."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cardprof.analysis.notes.names import naming_note, rejection_notes
from cardprof.analysis.notes.wording import some
from cardprof.analysis.table import Column, Table, Unit
from cardprof.host.search_settings import SearchDir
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


def unhelpful(result: Result, folders: Iterable[SearchDir]) -> Iterator[str]:
    """Yields why each of some new search directories named nothing, while names are missing."""
    explanations = [why for card in result.cards for why in card.names.explanations]
    attempts = [attempt for why in explanations for attempt in why.tried]
    lacking = [module for module, count in Tally.of(result).unnamed.most_common() if count]
    modules = [name for name in lacking if any(w.module == name and w.tried for w in explanations)]
    for folder in folders if lacking else ():
        inside = [each for each in attempts if Path(each.path).is_relative_to(folder.path)]
        if useless := [each for each in inside if each.verdict.startswith("matches")]:
            yield f"{useless[0].path} did not help: it {useless[0].verdict}."
        elif any(each.rejected for each in inside):
            continue  # Each rejection has a note of its own.
        elif folder.kind == "source":
            yield f"{folder.path} is searched only for source files, which give no names."
        elif modules:
            only = f" It is searched only for {folder.kind} files." if folder.kind else ""
            yield f"No file in {folder.path} has the build id or the name of {some(modules)}.{only}"
        else:
            yield f"{folder.path} has nothing that names {some(lacking)}."
