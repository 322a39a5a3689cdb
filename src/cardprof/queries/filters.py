"""The options that all tables of samples or calls share, and the selection that they make."""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from cardprof.analysis.select.keys import KEYS
from cardprof.analysis.select.selection import Selection
from cardprof.analysis.select.thread_keys import THREAD_KEYS
from cardprof.common.labels import LABEL_KEYS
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


_KEY_HELP = {
    "card": "Select what was recorded on this card. This filter and those below it that take a "
    "NAME, apart from --event, may be repeated and may hold the wildcards * and ?, unless it is "
    "exactly a name that there is. A filter that cannot narrow a table is an error.",
    **{key: label.help for key, label in LABEL_KEYS.items()},
    "process": "Select the process with this name or id.",
    "thread": "Select the thread with this name or id.",
    "cpu": "Select the samples that were taken on the CPU with this number.",
    "stall": "Select the GPU samples that have this stall reason.",
    "task": "Select what happened during the annotated tasks of this name or domain.",
    "frame": "Select what happened during the annotated frames of this name or domain.",
    "kernel": "Select the launches of this kernel, and the samples that belong to them.",
    "module": "Select the samples whose innermost function is in this binary. Give its base name, "
    "or [Dynamic] for all code that was compiled at run time.",
    "category": "Select the samples whose innermost function is in this category, such as kernels, "
    "runtime or application.",
    "function": "Select the samples whose innermost function has this name. `NAME [WHERE]`, as a "
    "table shows it, chooses among namesakes. In `kernels`, this filter and --module, --category "
    "and --line select by the innermost frame of your own code in a launch's stack.",
    "line": "Select the samples on this source line, given as FILE:LINE, or in this FILE.",
}


def _filter(key: str) -> Option:
    help = _KEY_HELP.get(key, f"Select the samples of this {key}.")
    return Option(help, read_text, "NAME", (), repeats=True)


# The filters that narrow anything that a thread did at some time.
OF_SPANS = ("card", *THREAD_KEYS, "task", "frame", "kernel")
FILTERS = {key: _filter(key) for key in KEYS} | {
    "time": Option(
        "Select this span, in seconds since the recording began. Either end may be left out. "
        "Sums count only the time inside it.",
        _read_time,
        "FROM:TO",
    ),
    "event": Option(
        "Use the samples of this event. The default is the first event that has samples, and a "
        "GPU's event comes before a CPU's. device-time gives the devices' time under the stacks "
        "that launched the work, device-idle their idle time, and wall-time the threads' elapsed "
        "time.",
        read_text,
        "NAME",
    ),
}
INLINE = {
    "inline": Option(
        "Show inlined functions separately, instead of counting them as part of their callers.",
        bool,
        default=False,
    )
}


def selection_of(given: Mapping[str, Any]) -> Selection:
    """Returns the selection that some flags or keywords ask for. It ignores all but filters."""
    values = {
        name: option.value_of(name, given[name])
        for name, option in (FILTERS | INLINE).items()
        if given.get(name) is not None
    }
    patterns = {key: values[key] for key in KEYS if values.get(key)}
    return Selection(patterns, values.get("time"), values.get("event"), values.get("inline", False))
