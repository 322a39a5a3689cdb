"""The keys that rows are grouped by, and that samples are filtered by."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cardprof.analysis.profile.categories import category_of
from cardprof.analysis.select import span_labels
from cardprof.analysis.select.span_labels import Moments
from cardprof.analysis.select.thread_keys import THREAD_KEYS, ThreadKey, used_labels
from cardprof.analysis.table import Column, Unit
from cardprof.common.labels import LABEL_KEYS
from cardprof.results.index.rows import UNKNOWN_CPU
from cardprof.results.index.stacks import Relabelling
from cardprof.results.result import Card, Result
from cardprof.symbols.model import CUT_STACK, Function, SourceFrame

Values = tuple[Any, ...]
NO_LINE = SourceFrame("", "", 0)


@dataclass(frozen=True)
class SampleKey:
    """A property of the sample."""

    columns: tuple[Column, ...]
    # A number for each sample, and the values that each number stands for.
    read: Callable[[Card], tuple[NDArray[Any], list[Values]]]
    column: str | None = None  # The index's column that has those numbers, if one has.


@dataclass(frozen=True)
class CodeKey:
    """A property of each frame of the sample's stack."""

    columns: tuple[Column, ...]
    read: Callable[[Function, SourceFrame], Values]


def _in_column(column: str, values: Callable[[Card], list[Values]], *shown: Column) -> SampleKey:
    return SampleKey(shown, lambda card: (card.index.columns[column], values(card)), column)


def _of_threads(key: ThreadKey) -> SampleKey:
    return _in_column(
        "thread", lambda card: list(map(key.read, card.index.summary.threads)), *key.columns
    )


def _cpus(card: Card) -> list[Values]:
    return [(None if n == UNKNOWN_CPU else n,) for n in range(card.index.cpu_bound)]


def _span_key(key: str, *more: Column) -> SampleKey:
    return SampleKey(
        (Column(key, key.capitalize()), *more),
        lambda card: span_labels.KINDS[key](card).label(Moments.of_samples(card)),
    )


_MODULE = Column("module", "Module")
SAMPLE_KEYS = {
    "card": _in_column(
        "event",
        lambda card: [(card.entry.name,)] * len(card.index.summary.events),
        Column("card", "Card"),
    ),
    **{key: _of_threads(thread_key) for key, thread_key in THREAD_KEYS.items()},
    "cpu": _in_column("cpu", _cpus, Column("cpu", "CPU", Unit.NUMBER)),
    "stall": _in_column(
        "stall",
        lambda card: [(reason,) for reason in (None, *card.index.summary.stalls)],
        Column("stall", "Stall"),
    ),
    "task": _span_key("task", Column("task_domain", "Domain")),
    "frame": _span_key("frame", Column("frame_domain", "Domain")),
    "kernel": _span_key("kernel", Column("variant", "Variant")),
}
CODE_KEYS = {
    "module": CodeKey((_MODULE,), lambda function, _: (function.module,)),
    "category": CodeKey(
        (Column("category", "Category"),), lambda function, _: (category_of(function),)
    ),
    "function": CodeKey(
        (_MODULE, Column("function", "Function"), Column("where", "Where")),
        lambda function, _: (function.module, function.name, function.where),
    ),
    "line": CodeKey(
        (Column("file", "File"), Column("line", "Line", Unit.NUMBER)),
        lambda _, frame: (frame.file or None, frame.line or None),
    ),
}
KEYS = (*SAMPLE_KEYS, *CODE_KEYS)

USER_LINE, NO_USER_CODE = "user_line", "[no user code]"


def _user_lines(card: Card) -> tuple[NDArray[Any], list[Values]]:
    # Imported only now, because it builds on this module and few reports need it.
    from cardprof.analysis.select.user_frames import user_frames

    numbers, frames = user_frames(card, card.index.columns["node"])
    return numbers, [
        (frame.function.name, frame.source.file or None, frame.source.line or None)
        if frame
        else (NO_USER_CODE, None, None)
        for frame in frames
    ]


# The properties of a sample that `report` groups by. The last is no filter.
SAMPLE_GROUPINGS = SAMPLE_KEYS | {
    USER_LINE: SampleKey(
        (
            Column("user_function", "Your function"),
            Column("user_file", "Your file"),
            Column("user_line", "Your line", Unit.NUMBER),
        ),
        _user_lines,
    )
}
GROUPINGS = (*KEYS, USER_LINE)


def useful_keys(result: Result) -> list[str]:
    """Returns the keys, without those for which this result has no value at all."""
    absent = LABEL_KEYS.keys() - used_labels(result)
    if not any(card.index.summary.stalls for card in result.cards):
        absent.add("stall")
    return [key for key in KEYS if key not in absent]


def columns_of(keys: Sequence[str]) -> list[Column]:
    """Returns the columns that show these keys. Two keys may have a column in common."""
    return [c for key in keys for c in (SAMPLE_GROUPINGS.get(key) or CODE_KEYS[key]).columns]


@dataclass
class Labels(Relabelling):
    """What each location stands for."""

    values: list[Values | None]  # None is the mark of a cut stack. Functions' may repeat.


def label(card: Card, keys: Sequence[str], inline: bool = False) -> Labels:
    """Returns the labels of the card's locations under some code keys.

    By function alone, and without `inline`, the labels are the functions' own numbers.
    """
    card = card.whole  # Derived events have the same locations.
    if (question := (Labels, tuple(keys), inline)) not in card.remembered:
        card.remembered[question] = _label(card, keys, inline)
    return card.remembered[question]  # type: ignore[no-any-return]


def _label(card: Card, keys: Sequence[str], inline: bool) -> Labels:
    readers = [CODE_KEYS[key].read for key in keys]
    numbers: dict[Values | None, int] = {}

    def number(function: Function, frame: SourceFrame) -> int:
        is_cut = function.module == CUT_STACK
        values = None if is_cut else tuple(v for read in readers for v in read(function, frame))
        return numbers.setdefault(values, len(numbers))

    functions, function_of = card.names.functions, card.names.function_of_location
    if not inline and "line" not in keys:
        each = np.arange(len(function_of) + 1, dtype=np.uint32)
        if tuple(keys) == ("function",):
            by_function = [
                None if f.module == CUT_STACK else readers[0](f, NO_LINE) for f in functions
            ]
            return Labels(each, function_of, by_function)
        chains = np.array([number(function, NO_LINE) for function in functions], np.uint32)
        return Labels(each, chains[function_of], list(numbers))

    labels: list[int] = []
    starts = [0]
    for function_number, chain in zip(
        function_of.tolist(), card.lines.chain_of_location.tolist(), strict=True
    ):
        function, frames = functions[function_number], card.lines.chains[chain] or (NO_LINE,)
        labels.append(number(function, frames[-1] if inline else frames[0]))
        for frame in reversed(frames[:-1]) if inline else ():
            name = frame.function or f"inlined in {function.name}"
            labels.append(
                number(Function(name, function.module, is_kernel=function.is_kernel), frame)
            )
        starts.append(len(labels))
    return Labels(np.array(starts, np.uint32), np.array(labels, np.uint32), list(numbers))
