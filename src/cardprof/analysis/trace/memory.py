"""The peak of each device's memory, and the allocations that made it up."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from cardprof.analysis.select.selection import Selection
from cardprof.analysis.table import Column, Row, Table, Unit
from cardprof.analysis.trace import trace_keys, trace_rows
from cardprof.analysis.trace.trace_rows import Traced
from cardprof.common.text import counted, spelt_bytes
from cardprof.results.result import Card, Result
from cardprof.results.trace.allocations import in_use
from cardprof.results.trace.arrays import groups
from cardprof.results.trace.tables import Columns

DEFAULT_KEYS = ("function", "line")
_COLUMNS = [
    Column("share", "Share", Unit.SHARE),
    Column("bytes", "Size", Unit.BYTES),
    Column("count", "Count", Unit.COUNT),
    Column("largest_bytes", "Largest", Unit.BYTES),
]
_LIMITS = (
    "These are the allocations that the program asked its runtime for, without the runtime's own. "
    "A caching allocator, such as PyTorch's or CuPy's, shows as its large blocks, each at the line "
    "that first needed it, and not as the arrays in them."
)


def _allocations(card: Card) -> Columns:
    return card.index.trace.table("allocations")


def at_peak(result: Result, selection: Selection, group_by: Sequence[str]) -> Table:
    """Returns the allocations that were live when the selected ones were largest together."""
    chosen, notes = trace_rows.select(result, selection, _allocations, trace_keys.OF_CODE)
    keys = [trace_keys.KEYS[key] for key in group_by or DEFAULT_KEYS]
    rows: list[Row] = []
    for traced in chosen:
        for places in groups(traced["device"]):
            of_device = traced.part(places)
            peak, live = _peak(of_device)
            rows += (
                peak | row | {"share": row["bytes"] / peak["peak_bytes"]}
                for row in _sums(live, keys)
            )
            if peak["peak_bytes"]:
                notes.append(_sentence(peak, len(places), len(result.cards) > 1, selection))
    if not rows:
        notes.append("No allocation of a device's memory was traced in this selection.")
    else:
        notes.append(_LIMITS)
    if any(
        card.index.summary.target != "launch" or card.index.summary.skipped_ns
        for card in result.cards
    ):
        notes.append(
            "Memory that was allocated before the recording may be missing, or lack its line."
        )
    columns = list(dict.fromkeys(column for key in keys for column in key.columns))
    if len({(row["card"], row["device"]) for row in rows}) > 1:
        columns.append(Column("device", "Device"))
    return Table([*_COLUMNS, *columns], sorted(rows, key=lambda row: -row["bytes"]), notes)


def _peak(traced: Traced) -> tuple[Row, Traced]:
    """Returns the facts of one device's first peak in the window, and what was live then."""
    starts = np.maximum(traced["start"], max(traced.window.first_ns, 0))
    times, levels = in_use(starts, np.maximum(traced["end"], starts), traced["bytes"])
    moment = times[levels.argmax()]
    peak = {"card": traced.card.entry.name, "device": traced.lists.texts[traced["device"][0]]}
    facts = {"peak_bytes": int(levels.max()), "peak_ns": int(traced.session_ns(np.array(moment)))}
    is_live = (starts <= moment) & (traced["end"] > moment) & (traced["bytes"] > 0)
    return peak | facts, traced.part(np.flatnonzero(is_live))


def _sums(live: Traced, keys: list[trace_keys.TraceKey]) -> Iterator[Row]:
    table = {name: live[name] for name in live.table}
    sizes: dict[tuple[object, ...], list[int]] = defaultdict(list)
    labels = [key.read(live.card, table) for key in keys]
    for place, size in enumerate(table["bytes"].tolist()):
        sizes[tuple(v for numbers, values in labels for v in values[numbers[place]])].append(size)
    names = [column.key for key in keys for column in key.columns]
    for values, each in sizes.items():
        sums = {"bytes": sum(each), "count": len(each), "largest_bytes": max(each)}
        yield dict(zip(names, values, strict=True)) | sums


def _sentence(peak: Row, count: int, names_card: bool, selection: Selection) -> str:
    card = f"{peak['card']}: " if names_card else ""
    scope = " in the selection" if selection.is_within_cards else ""
    return (
        f"{card}{peak['device']} had its peak{scope} of {spelt_bytes(peak['peak_bytes'])} at "
        f"{peak['peak_ns'] / 1e9:.3f} s. The rows are what was live then, out of "
        f"{counted(count, 'allocation')}."
    )
