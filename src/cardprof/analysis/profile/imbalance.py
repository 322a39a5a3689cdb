"""How unevenly the ranks of a job share each function or kernel."""

from collections import defaultdict
from collections.abc import Sequence

from cardprof.analysis.notes.samples import noun_of
from cardprof.analysis.profile.hotspots import hotspots
from cardprof.analysis.select import keys
from cardprof.analysis.select.selection import Selection, matches, select
from cardprof.analysis.select.spans import chosen_cards
from cardprof.analysis.select.thread_keys import label_values
from cardprof.analysis.table import Column, Row, Table, Unit
from cardprof.common.labels import RANK
from cardprof.common.text import counted
from cardprof.results.result import Result

_NO_RANKS = (
    "There are no ranks to compare. Start `cardprof record` with mpirun, srun or torchrun, or "
    "record one of those."
)


def ranks_of(result: Result, selection: Selection) -> list[int]:
    """Returns the selected ranks, with or without samples."""
    known = {v for card in chosen_cards(result, selection) for v in label_values(card, RANK)}
    patterns = selection.patterns.get(RANK, ["*"])
    return sorted(int(r) for r in known if r is not None and matches(RANK, (r,), patterns))


def imbalance(
    result: Result, selection: Selection, group_by: Sequence[str], with_ranks: bool = False
) -> Table:
    """Returns a row for each value of the keys, with the largest excess over the mean first.

    A rank that has none of a row counts as 0. `with_ranks` adds `ranks`: each with its amount.
    """
    if not (ranks := ranks_of(result, selection)):
        return Table([], [], [_NO_RANKS])
    columns = list(dict.fromkeys(keys.columns_of(group_by)))
    by_rank = hotspots(result, selection, (RANK, *group_by), totals=False)
    amounts: dict[tuple[object, ...], dict[int, int]] = defaultdict(dict)
    for row in (row for row in by_rank.rows if row[RANK] is not None and row["samples"]):
        amounts[tuple(row[column.key] for column in columns)][row[RANK]] = row["period"]
    rows: list[Row] = []
    for values, of_ranks in amounts.items():
        slowest = max(sorted(of_ranks), key=of_ranks.__getitem__)
        mean, most = sum(of_ranks.values()) / len(ranks), of_ranks[slowest]
        least = min(of_ranks.values()) if len(of_ranks) == len(ranks) else 0
        row = {column.key: value for column, value in zip(columns, values, strict=True)}
        row |= {"min": least, "mean": mean, "max": most, "excess": most - mean}
        if with_ranks:
            row["ranks"] = [(rank, of_ranks.get(rank, 0)) for rank in ranks]
        rows.append(row | {"imbalance": most / mean if mean else None, "slowest_rank": slowest})
    rows.sort(key=lambda row: (-row["excess"], -row["max"]))

    selected = select(result, selection)
    events = (event for samples in selected.cards for event in samples.card.index.summary.events)
    is_time = any(event.is_time for event in events if event.name == selected.event)
    unit = Unit.NANOSECONDS if is_time else Unit.COUNT
    measures = [Column(key, key.capitalize(), unit) for key in ("min", "mean", "max", "excess")]
    measures += [
        Column("imbalance", "Max/mean", Unit.DECIMAL),
        Column("slowest_rank", "Slowest rank", Unit.NUMBER),
    ]
    notes = [
        f"Amounts are each rank's {selected.event} without callees, over {len(ranks):,} ranks. "
        "Ranks wait for a straggler, so it has the most of its own work and the least waiting."
    ]
    if outside := sum(row["samples"] for row in by_rank.rows if row[RANK] is None):
        notes.append(
            f"Left out are {counted(outside, noun_of(selected))} of processes without a rank."
        )
    others = [note for note in by_rank.notes if not note.startswith("Shares are")]
    return Table([*measures, *columns], rows, notes + others)
