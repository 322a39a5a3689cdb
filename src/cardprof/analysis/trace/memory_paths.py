"""The bandwidth on each path between the host's memory and the device's."""

from collections import defaultdict

from cardprof.analysis.select.selection import Selection
from cardprof.analysis.table import Column, Row, Table, Unit
from cardprof.analysis.trace import kernels
from cardprof.results.result import Result

_COLUMNS = [
    Column("path", "Path"),
    Column("count", "Transfers", Unit.COUNT),
    Column("bytes", "Bytes", Unit.COUNT),
    Column("total_ns", "Time", Unit.NANOSECONDS),
    Column("bytes_per_second", "Bandwidth", Unit.BYTES_A_SECOND),
]


def transfer_paths(result: Result, selection: Selection) -> Table:
    """Returns a row for each direction of the traced transfers."""
    transfers, paths = kernels.transfers(result, selection), defaultdict(list)
    for row in transfers.rows:
        paths[row["direction"]].append(row)
    rows: list[Row] = []
    for path, alike in paths.items():
        sums = {key: sum(row[key] for row in alike) for key in ("count", "bytes", "total_ns")}
        has_rate = any(row["bytes_per_second"] is not None for row in alike)
        rate = round(sums["bytes"] / sums["total_ns"] * 1e9) if has_rate else None
        rows.append({"path": path, **sums, "bytes_per_second": rate})
    notes = ["A transfer's bandwidth is its bytes over the time in which it ran."] if rows else []
    return Table(_COLUMNS, rows, notes + transfers.notes)
