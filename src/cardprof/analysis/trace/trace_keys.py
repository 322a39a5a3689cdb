"""The keys that commands and calls are grouped by."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from cardprof.analysis.frameworks import pytorch
from cardprof.analysis.select import keys, span_labels
from cardprof.analysis.select.keys import Values
from cardprof.analysis.select.user_frames import user_frames
from cardprof.analysis.table import Column, Unit
from cardprof.analysis.trace import trace_rows
from cardprof.analysis.trace.trace_rows import Labeller
from cardprof.results import variants
from cardprof.results.result import Card
from cardprof.results.trace.arrays import Array
from cardprof.results.trace.tables import Columns, Shape

Labels = tuple[Array, Sequence[Values]]


@dataclass(frozen=True)
class TraceKey:
    """A property of a command or a call."""

    columns: tuple[Column, ...]
    read: Labeller  # It gives a value for each of the columns.
    is_of_one_card: bool = False  # Equal values on two cards are different things.


def spelt(shape: Shape) -> str:
    """Returns a launch's global and local sizes as text, such as `1024x8/64x1`."""
    if not shape.global_size:  # A run of a command buffer has none.
        return "-"
    whole, local = ("x".join(map(str, sizes)) for sizes in (shape.global_size, shape.local_size))
    return f"{whole}/{local or 'auto'}"


def _of_column(name: str, value: Callable[[Card, int], object]) -> Labeller:
    def read(card: Card, table: Columns) -> Labels:
        used, numbers = np.unique(table[name], return_inverse=True)
        return numbers, [(value(card, number),) for number in used.tolist()]

    return read


def _variants(card: Card, table: Columns) -> Labels:
    numbers, known = variants.of_commands(table, card.index.trace.lists)
    return numbers, [(variant,) for variant in known]


def _tasks(card: Card, table: Columns) -> Labels:
    return span_labels.tasks(card).label(trace_rows.moments_of(card, table))


def _frames(card: Card, table: Columns) -> Labels:
    """A launch that was enqueued in none of the program's frames is a frame of its own."""
    spans, moments = span_labels.frames(card), trace_rows.moments_of(card, table)
    if "purpose" not in table:
        return spans.label(moments)
    numbers, values = spans.without_domain(span_labels.LAUNCHES).label(moments)
    launches, more = span_labels.as_frames(card, table)
    return np.where(numbers, numbers, launches + len(values)), [*values, *more]


def _user_code(key: str, card: Card, table: Columns) -> Labels:
    numbers, frames = user_frames(card, table["node"])
    code_key = keys.CODE_KEYS[key]
    unknown = (None,) * len(code_key.columns)
    return numbers, [code_key.read(f.function, f.source) if f else unknown for f in frames]


# As filters and as keys, these are of the user's frame in the stack of the call.
OF_CODE: dict[str, Labeller] = {key: partial(_user_code, key) for key in keys.CODE_KEYS}
_OF_ANY_ROW = trace_rows.OF_ALL | {"task": _tasks, "frame": _frames} | OF_CODE
_OF_FRAMEWORKS = {
    key: TraceKey((Column(key, title),), partial(pytorch.labels, read))
    for key, title, read in (
        ("operator", "Operator", pytorch.operator_of),
        ("nn_module", "nn.Module", pytorch.nn_module_of),
    )
}

# `trace_groups` keeps names apart for these two. The value of `kernel` is a `Variant`.
NAME, KERNEL = "name", "kernel"
KEYS = {
    KERNEL: TraceKey((Column("variant", "Variant"),), _variants),
    NAME: TraceKey((), lambda _, table: (np.zeros(len(table["start"]), np.uint8), [()])),
    **{key: TraceKey(tuple(keys.columns_of([key])), read) for key, read in _OF_ANY_ROW.items()},
    **_OF_FRAMEWORKS,
    "work_sizes": TraceKey(
        (Column("work_sizes", "Global/local"),),
        _of_column("shape", lambda card, n: spelt(card.index.trace.lists.shapes[n])),
    ),
    "build": TraceKey(
        (Column("build", "Build", Unit.NUMBER),),
        _of_column("build", lambda _, n: n if n >= 0 else None),
        is_of_one_card=True,
    ),
    "device": TraceKey(
        (Column("device", "Device"),),
        _of_column("device", lambda card, n: card.index.trace.lists.texts[n]),
        is_of_one_card=True,
    ),
    "queue": TraceKey(
        (Column("queue", "Queue", Unit.NUMBER),),
        _of_column("queue", lambda _, n: n),
        is_of_one_card=True,
    ),
}
OF_CALLS = (NAME, *_OF_ANY_ROW, *_OF_FRAMEWORKS)
OF_TRANSFERS = (*OF_CALLS, "device", "queue")
