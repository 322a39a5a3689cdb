"""The columns of a store's tables. They extend those that `export` writes."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa
from pyarrow import parquet

from cardprof.common.labels import LABEL_KEYS
from cardprof.store.parts import FRAMES, SAMPLES, SESSIONS, STACKS

_NUMBER, _TEXT = pa.int64(), pa.string()
_TEXTS = pa.list_(pa.field("element", _TEXT))


def _all(kind: Any, names: str) -> dict[str, Any]:
    return dict.fromkeys(names.split(), kind)


_WINDOW = _all(_NUMBER, "window_number window_start_ms window_end_ms")
_COLUMNS = {
    SESSIONS: {"created": pa.timestamp("us", "UTC")}
    | _all(_TEXT, "hostname architecture linux_release command event unit cut_short")
    | _all(_NUMBER, "duration_ns samples lost lost_at_least")
    | _WINDOW
    | {"labels": pa.map_(_TEXT, _TEXT), "is_last": pa.bool_(), "counted": _NUMBER}
    | {"sample_rows": _NUMBER, "notes": _TEXT, "failure": _TEXT, "header": pa.binary()},
    SAMPLES: {"event": _TEXT}
    | _all(_NUMBER, "time_ns samples period")
    | {"process": _TEXT, "pid": _NUMBER, "thread": _TEXT, "tid": _NUMBER}
    | {key: _NUMBER if label.is_integer else _TEXT for key, label in LABEL_KEYS.items()}
    | {"cpu": _NUMBER, "module": _TEXT, "function": _TEXT, "file": _TEXT, "line": _NUMBER}
    | _all(_TEXT, "category task frame kernel")
    | {"stack": _NUMBER, "stall": _TEXT, "function_where": _TEXT}
    | _WINDOW
    | {"stack_hash": _NUMBER, "period_squares": pa.float64()},
    STACKS: {"stack": _NUMBER}
    | _all(_TEXTS, "functions modules function_wheres")
    | {"stack_hash": _NUMBER, "frames": pa.list_(pa.field("element", _NUMBER))},
    FRAMES: _all(_NUMBER, "frame_hash offset line")
    | _all(_TEXT, "build_id module function function_where file category reason fix inlined")
    | {"is_kernel": pa.bool_(), "code": pa.binary()},
}


def table_of(name: str, columns: Mapping[str, Any]) -> Any:
    """Returns an Arrow table. The columns that are not given are null."""
    size = len(next(iter(columns.values())))
    whole = {key: columns.get(key, pa.nulls(size, kind)) for key, kind in _COLUMNS[name].items()}
    return pa.table(whole, pa.schema(_COLUMNS[name]))


def table_of_rows(name: str, rows: list[dict[str, Any]]) -> Any:
    return pa.Table.from_pylist(rows, pa.schema(_COLUMNS[name]))


def as_file(table: Any) -> bytes:
    file = pa.BufferOutputStream()
    parquet.write_table(table, file, compression="zstd", store_schema=False)
    return bytes(file.getvalue())
