"""Adds what gpu-kernels measured to the table of kernels, and makes the roofline of it."""

import math
from collections import Counter
from collections.abc import Iterator

import numpy as np

from cardprof.analysis.gpu import kernels, measured
from cardprof.analysis.gpu.measured import FEW_LAUNCHES, Measured
from cardprof.analysis.table import Column, Row, Table, Unit, percent
from cardprof.analysis.trace.trace_rows import Traced
from cardprof.common.text import counted
from cardprof.common.vendors import Vendor
from cardprof.results.result import Card

_NEAR_PEAK = 0.6  # Under this share of every peak, a kernel mostly waits.
_FEEDING = 1.25  # Up to this factor, a unit is only as busy as the one that it feeds makes it.
_SHOWN = [
    Column("occupancy", "Occupancy", Unit.SHARE),
    Column("theoretical_occupancy", "At most", Unit.SHARE),
    Column("occupancy_limit", "Limit"),
    Column("bank_conflicts", "Conflicts", Unit.COUNT),
    Column("dram_share", "DRAM", Unit.SHARE),
    Column("l2_share", "L2", Unit.SHARE),
    Column("l2_hit_rate", "L2 hits", Unit.SHARE),
    Column("sectors_per_request", "Sectors", Unit.DECIMAL),
    Column("tensor_share", "Tensor", Unit.SHARE),
    Column("arithmetic_share", "Arithmetic", Unit.SHARE),
]
_ROOFLINE = [
    Column("saving_ns", "Saving", Unit.NANOSECONDS),
    Column("total_ns", "Total", Unit.NANOSECONDS),
    Column("mean_ns", "Mean", Unit.NANOSECONDS),
    Column("memory_share", "Memory", Unit.SHARE),
    Column("compute_share", "Compute", Unit.SHARE),
    Column("bound", "Bound"),
    Column("busiest_unit", "Busiest"),
]


def counters(kernel: Measured) -> Row:
    """Returns the keys that gpu-counters gives, and those that only gpu-kernels has."""
    metrics = kernel.vendor.metrics
    more = metrics.of_kernels
    row = kernels.counters(kernel, metrics._replace(shares={**metrics.shares, **more.shares}))
    row["measured_launches"] = kernel.launches
    for key, (parts, wholes) in more.ratios.items():
        below = sum(map(kernel.total, wholes)) if kernel.has(*parts, *wholes) else 0
        row[key] = sum(map(kernel.total, parts)) / below if below else None
    for key, parts in more.counts.items():
        row[key] = round(sum(map(kernel.a_launch, parts))) if kernel.has(*parts) else None
    heaviest = kernel.heaviest
    row["theoretical_occupancy"], row["occupancy_limit"] = (
        more.occupancy(
            math.prod(heaviest.shape.local_size),
            heaviest.shape.registers,
            heaviest.shape.shared_bytes,
            heaviest.device.limits,
        )
        if heaviest and heaviest.device.limits and heaviest.shape.registers
        else (None, None)
    )
    if row["dram_share"] is not None:
        row["dram_share"] = min(row["dram_share"], 1.0)
    pipes = [row[key] for key in more.arithmetic if row[key] is not None]
    return row | {"arithmetic_share": max(pipes, default=None)} | _bound(kernel, row)


def _bound(kernel: Measured, row: Row) -> Row:
    """Returns a kernel's place under the roofline, if it has all that the recording read."""
    more = kernel.vendor.metrics.of_kernels
    row = row | {
        key: None
        for key, fed in more.feeds.items()
        if row[fed] and row[key] and row[key] <= _FEEDING * row[fed]
    }
    memory, compute = (
        max(
            ((row[key], title) for key, title in units.items() if row[key] is not None),
            default=None,
        )
        for units in (more.memory_units, more.compute_units)
    )
    if kernel.problem or not (memory and compute):
        return dict.fromkeys(
            ("memory_share", "compute_share", "bound", "busiest_unit", "saving_ns")
        )
    share, unit = max(memory, compute)
    return {
        "memory_share": memory[0],
        "compute_share": compute[0],
        "bound": "latency" if share < _NEAR_PEAK else "memory" if memory > compute else "compute",
        "busiest_unit": unit,
        "saving_ns": round(kernel.total_ns * (1 - share)),
    }


def extend(
    table: Table, launches: list[list[Traced]], names: list[Column], cards: list[Card]
) -> None:
    """Adds columns and notes to a table of kernels. `cards` are those that recorded gpu-kernels."""
    vendor = measured.vendor_of(cards[0])
    assert vendor
    asked = [m for card in cards if (gpu := card.index.summary.gpu) for m in gpu.asked]
    found = [Measured(parts, vendor) for parts in launches]
    for row, kernel in zip(table.rows, found, strict=True):
        row |= counters(kernel) | {m: kernels.asked_value(kernel, m, vendor.metrics) for m in asked}
        if row["saving_ns"]:  # `total_ns` is only the time inside the window.
            row["saving_ns"] = round(row["saving_ns"] * row["total_ns"] / kernel.total_ns)
    kernels.set_columns(table, dict.fromkeys(asked), _SHOWN, names)
    table.notes += _notes(found, cards, vendor, bool(asked))


def _notes(
    found: list[Measured], cards: list[Card], vendor: Vendor, is_asked: bool
) -> Iterator[str]:
    count = sum(len(np.unique(card.index.trace.table("measured")["launch"])) for card in cards)
    total_ns = sum(kernel.total_ns for kernel in found)
    share = sum(kernel.measured_share * kernel.total_ns for kernel in found) / max(total_ns, 1)
    yield (
        f"The counters are from {count:,} {'launch' if count == 1 else 'launches'} that ran alone, "
        "which Count and the times leave out. Measured is the share of a kernel's time whose size "
        f"and stack were measured: {percent(share)} over all."
    )
    if not is_asked:
        yield (
            "Conflicts are for one launch. Sectors are per request to global memory: 4 for "
            "neighbouring floats, and 32 for scattered ones. The other figures are shares of peaks."
        )
    for problem, count in Counter(kernel.problem for kernel in found if kernel.problem).items():
        sets = max(gpu.set_count for card in cards if (gpu := card.index.summary.gpu))
        few = (
            "its first launch of a size and stack is the warm-up, one shows that it ends by "
            f"itself, and it takes {sets} more to read all the metrics. Launch it at least "
            f"{sets + 2} times, and in a program with many kernels at least 20"
        )
        why = few if problem == FEW_LAUNCHES else vendor.metrics.of_kernels.reasons[problem]
        yield f"Counters are missing for {counted(count, 'kernel')} marked '{problem}': {why}."


def as_roofline(table: Table) -> Table:
    """Turns a table of kernels that `extend` has added to into their roofline."""
    last = next(n for n, column in enumerate(table.columns) if column.key == "measured_share")
    rows = sorted(table.rows, key=lambda row: -(row["saving_ns"] or 0))
    notes = [note for note in table.notes if not note.startswith("Conflicts are")]
    explanation = (
        "Memory and Compute are the shares of their peaks that the busiest unit of each kind "
        f"reached. Under {_NEAR_PEAK:.0%} for both, latency bounds a kernel: it is too small, or "
        "it waits. Saving is the time that it would save if its busiest unit ran at its peak; "
        "doing less work can save more."
    )
    return Table([*_ROOFLINE, *table.columns[last:]], rows, [explanation, *notes])


def no_roofline() -> Table:
    """Returns the roofline of a result that lacks the counters for one."""
    note = (
        "The roofline needs the counters of each kernel. Record with --analysis gpu-kernels, and "
        "name no GPU metrics with -e."
    )
    return Table(_ROOFLINE.copy(), [], [note])
