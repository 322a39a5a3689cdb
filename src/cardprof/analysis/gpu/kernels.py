"""Adds a GPU's counters to the table of kernels."""

from collections import Counter
from collections.abc import Iterator

from cardprof.analysis.gpu import attribution, measures, readings
from cardprof.analysis.gpu.attribution import Attributed
from cardprof.analysis.table import Column, Row, Table, Unit, percent
from cardprof.analysis.trace.trace_rows import Traced
from cardprof.common import cupti
from cardprof.common.text import counted

_KEPT = ("share", "count", "total_ns", "mean_ns")
_SHOWN = [
    Column("occupancy", "Occupancy", Unit.SHARE),
    Column("active_sms", "Active SMs", Unit.SHARE),
    Column("bank_conflicts", "Conflicts", Unit.COUNT),
    Column("dram_read_bytes_per_second", "DRAM read", Unit.BYTES_A_SECOND),
    Column("dram_write_bytes_per_second", "DRAM write", Unit.BYTES_A_SECOND),
    Column("dram_share", "Of peak", Unit.SHARE),
]


def extend(table: Table, chosen: list[Traced]) -> None:
    devices = [own for traced in chosen for own in readings.of_card(traced.card)]
    if not (devices and table.rows):
        return
    metrics = dict.fromkeys(metric for own in devices for metric in own.device.metrics)
    asked = measures.asked_for(metrics)
    kernels = attribution.attributed(chosen)
    for row in table.rows:
        row |= counters(kernels[row["name"]]) | {m: _asked(kernels[row["name"]], m) for m in asked}
    table.columns = [
        *(column for column in table.columns if column.key in _KEPT),
        *([Column(metric, metric, Unit.DECIMAL) for metric in asked] or _SHOWN),
        Column("measured_share", "Measured", Unit.SHARE),
        *[Column("not_attributed", "Why not")] * any(own.problem for own in kernels.values()),
        table.columns[-1],
    ]
    table.notes += _notes(kernels, devices)


def counters(kernel: Attributed) -> Row:
    """Counts are for one launch. Each is None unless it was read, and is the kernel's own."""
    row: Row = {"measured_share": kernel.measured_share, "not_attributed": kernel.problem}
    for key, (part, whole, grows_with_time) in measures.SHARES.items():
        row[key] = None
        if kernel.has(part, whole):
            below = (kernel.while_running if grows_with_time else kernel.total)(whole)
            row[key] = min(kernel.total(part) / below, 1.0) if below > 0 else 0.0
    counts = {f"{path}_bytes": metric for path, metric in cupti.PATHS.items()}
    counts |= {"bank_conflicts": cupti.CONFLICTS, "shared_wavefronts": cupti.WAVEFRONTS}
    for key, metric in counts.items():
        row[key] = round(kernel.a_launch(metric)) if kernel.has(metric) else None
    for path, metric in cupti.PATHS.items():
        rate = round(kernel.total(metric) / kernel.seconds) if kernel.has(metric) else None
        row[f"{path}_bytes_per_second"] = rate
    # Reads and writes take turns on DRAM's one bus.
    both = row["dram_read_share"], row["dram_write_share"]
    return row | {"dram_share": None if None in both else sum(both)}


def _asked(kernel: Attributed, metric: str) -> float | None:
    if not kernel.has(metric):
        return None
    return kernel.mean(metric) if measures.is_ratio(metric) else kernel.a_launch(metric)


def _notes(kernels: dict[str, Attributed], devices: list[readings.Readings]) -> Iterator[str]:
    yield (
        "Counts are for one launch, from the readings that hold no other command. Measured is the "
        "share of a kernel's time in those."
    )
    problems = Counter(own.problem for own in kernels.values() if own.problem)
    for problem, count in problems.items():
        least = f" (under {percent(attribution.LEAST_MEASURED)} measured)"
        yield (
            f"No counters for {counted(count, 'kernel')} marked '{problem}'"
            f"{least * (problem != attribution.SHARED)}: {attribution.EXPLANATIONS[problem]}."
        )
    for own in devices:
        if own.other_processes and len(own.work[0]) and not own.is_shared:
            yield (
                f"Another process had a context on {own.label}. It was idle between these "
                "kernels, but anything that it ran during them is counted as theirs."
            )
