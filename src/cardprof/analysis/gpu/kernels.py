"""Adds a GPU's counters to the table of kernels."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

import numpy as np

from cardprof.analysis.gpu import attribution, readings
from cardprof.analysis.gpu.attribution import Attributed, Part
from cardprof.analysis.gpu.measured import Measured
from cardprof.analysis.table import Column, Row, Table, Unit, percent
from cardprof.analysis.trace.trace_rows import Traced
from cardprof.common.text import counted
from cardprof.common.vendors import Metrics

_KEPT = ("share", "count", "total_ns", "mean_ns")
_SHOWN = [
    Column("occupancy", "Occupancy", Unit.SHARE),
    Column("active_sms", "Active SMs", Unit.SHARE),
    Column("bank_conflicts", "Conflicts", Unit.COUNT),
    Column("dram_read_bytes_per_second", "DRAM read", Unit.BYTES_A_SECOND),
    Column("dram_write_bytes_per_second", "DRAM write", Unit.BYTES_A_SECOND),
    Column("dram_share", "Of peak", Unit.SHARE),
]


def extend(table: Table, launches: list[list[Traced]], names: list[Column]) -> None:
    """Adds columns and notes to a table of kernels, if counters were read.

    `launches` are those of each row, and `names` the columns that say what a row is.
    """
    cards = {id(traced.card): traced.card for parts in launches for traced in parts}
    devices = [gpu for card in cards.values() for gpu in readings.of_card(card)]
    if not devices:
        return
    kernels = list(map(_together, launches))
    asked = dict.fromkeys(
        metric for gpu in devices for metric in gpu.vendor.metrics.asked_for(gpu.device.metrics)
    )
    for row, kernel in zip(table.rows, kernels, strict=True):
        metrics = (kernel.parts[0].readings if kernel.parts else devices[0]).vendor.metrics
        row |= counters(kernel, metrics) | {m: asked_value(kernel, m, metrics) for m in asked}
    set_columns(table, asked, _SHOWN, names)
    table.notes += _notes(kernels, devices)


def set_columns(
    table: Table, asked: Iterable[str], default: list[Column], names: list[Column]
) -> None:
    """Shows the metrics that were asked for, or else the `default` columns, beside the times."""
    has_problem = any(row["not_attributed"] for row in table.rows)
    table.columns = [
        *(column for column in table.columns if column.key in _KEPT),
        *([Column(metric, metric, Unit.DECIMAL) for metric in asked] or default),
        Column("measured_share", "Measured", Unit.SHARE),
        *([Column("not_attributed", "Why not")] if has_problem else []),
        *names,
    ]


def _together(launches: list[Traced]) -> Attributed:
    """Returns the counters of some launches, which may be of several kernels."""
    kernels = attribution.attributed(launches).values()
    by_device: dict[int, list[Part]] = defaultdict(list)
    for part in (part for kernel in kernels for part in kernel.parts):
        by_device[id(part.readings)].append(part)
    parts = [
        Part(
            alike[0].readings,
            np.concatenate([part.starts for part in alike]),
            np.concatenate([part.ends for part in alike]),
        )
        for alike in by_device.values()
    ]
    return Attributed("", parts, sum(k.total_ns for k in kernels), sum(k.count for k in kernels))


def counters(kernel: Attributed | Measured, metrics: Metrics) -> Row:
    """Returns a kernel's columns of counters, with the counts of one launch.

    A value is None unless it was read, and belongs to this kernel alone.
    """
    row: Row = {"measured_share": kernel.measured_share, "not_attributed": kernel.problem}
    for key, (part, whole, grows_with_time) in metrics.shares.items():
        row[key] = None
        if kernel.has(part, whole):
            below = (kernel.while_running if grows_with_time else kernel.total)(whole)
            row[key] = min(kernel.total(part) / below, 1.0) if below > 0 else 0.0
    counts = {f"{path}_bytes": metric for path, metric in metrics.paths.items()}
    counts |= {
        "bank_conflicts": metrics.bank_conflicts,
        "shared_wavefronts": metrics.shared_wavefronts,
    }
    for key, metric in counts.items():
        row[key] = round(kernel.a_launch(metric)) if kernel.has(metric) else None
    for path, metric in metrics.paths.items():
        rate = round(kernel.total(metric) / kernel.seconds) if kernel.has(metric) else None
        row[f"{path}_bytes_per_second"] = rate
    # Reads and writes take turns on DRAM's one bus.
    both = row["dram_read_share"], row["dram_write_share"]
    return row | {"dram_share": None if None in both else sum(both)}


def asked_value(kernel: Attributed | Measured, metric: str, metrics: Metrics) -> float | None:
    if not kernel.has(metric):
        return None
    return kernel.mean(metric) if metrics.is_ratio(metric) else kernel.a_launch(metric)


def _notes(kernels: list[Attributed], devices: list[readings.Readings]) -> Iterator[str]:
    yield (
        "Counts are for one launch, from the readings that hold no other command. Measured is the "
        "share of a kernel's time in those."
    )
    problems = Counter(kernel.problem for kernel in kernels if kernel.problem)
    for problem, count in problems.items():
        least = ""
        if problem != attribution.SHARED:
            least = f" (under {percent(attribution.LEAST_MEASURED)} measured)"
        yield (
            f"No counters for {counted(count, 'kernel')} marked '{problem}'"
            f"{least}: {attribution.explanation(problem, devices[0].vendor)}."
        )
    for gpu in devices:
        if gpu.other_processes and len(gpu.work[0]) and not gpu.is_shared:
            yield (
                f"Another process had a context on {gpu.label}. It was idle between these "
                "kernels, but anything that it ran during them is counted as theirs."
            )
