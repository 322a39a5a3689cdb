"""The options that all tables of samples or calls share, and the selection that they make."""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from cardprof.analysis.select.keys import KEYS
from cardprof.analysis.select.selection import Selection
from cardprof.queries.options import Option, read_text


def _read_time(given: Any) -> tuple[float, float]:
    """Returns nanoseconds, from `FROM:TO` or a pair in seconds. Either bound may be missing."""
    if isinstance(given, list | tuple):
        given = ":".join("" if bound is None else str(bound) for bound in given)
    with suppress(ValueError):
        first, last = read_text(given).split(":")
        span = float(first.strip() or 0) * 1e9, float(last.strip() or math.inf) * 1e9
        if 0 <= span[0] < span[1]:
            return span
    raise ValueError(f"{given!r} is not FROM:TO in seconds, such as 0.5:2, with FROM first")


FILTERS = {
    key: Option(f"Only samples in this {key}.", read_text, "NAME", (), repeats=True) for key in KEYS
} | {
    "time": Option("Only these seconds since the start.", _read_time, "FROM:TO"),
    "event": Option("Use this event instead of the first.", read_text, "NAME"),
}
INLINE = {"inline": Option("Give inlined functions frames of their own.", bool, default=False)}


def selection_of(given: Mapping[str, Any]) -> Selection:
    """Returns the selection that some flags or keywords ask for. It ignores all but filters."""
    values = {
        name: option.value_of(name, given[name])
        for name, option in (FILTERS | INLINE).items()
        if given.get(name) is not None
    }
    patterns = {key: values[key] for key in KEYS if values.get(key)}
    return Selection(patterns, values.get("time"), values.get("event"), values.get("inline", False))
