"""The keys that have one value for each thread: its own name, and its process's name and labels."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from cardprof.analysis.table import Column, Unit
from cardprof.common.labels import LABEL_KEYS, LabelValue
from cardprof.results.index.summary import Thread
from cardprof.results.result import Card, Result


class ThreadKey(NamedTuple):
    columns: tuple[Column, ...]
    read: Callable[[Thread], tuple[Any, ...]]  # It gives a value for each of the columns.


def label_of(key: str, thread: Thread) -> LabelValue:
    return LABEL_KEYS[key].value_of(thread.labels.get(key))


def _label_key(key: str) -> ThreadKey:
    title, read = key.capitalize(), partial(label_of, key)
    column = Column(key, title, Unit.NUMBER) if LABEL_KEYS[key].is_integer else Column(key, title)
    return ThreadKey((column,), lambda thread: (read(thread),))


THREAD_KEYS = {
    **{key: _label_key(key) for key in LABEL_KEYS},
    "process": ThreadKey(
        (Column("process", "Process"), Column("pid", "PID", Unit.NUMBER)),
        lambda thread: (thread.process, thread.pid),
    ),
    "thread": ThreadKey(
        (Column("thread", "Thread"), Column("tid", "TID", Unit.NUMBER)),
        lambda thread: (thread.name, thread.tid),
    ),
}


def label_values(card: Card, key: str) -> list[LabelValue]:
    """Returns the values that a label has on a card, also in processes without samples."""
    values = map(LABEL_KEYS[key].value_of, card.index.summary.labels.get(key, ()))
    return [value for value in values if value is not None]


def used_labels(result: Result) -> list[str]:
    """Returns the keys of the labels that some process of the result has."""
    return [key for key in LABEL_KEYS if any(label_values(card, key) for card in result.cards)]


def labels_of(thread: Thread) -> dict[str, LabelValue]:
    """Returns the labels that a thread has."""
    return {key: label_of(key, thread) for key in LABEL_KEYS if key in thread.labels}


def titled(thread: Thread) -> str:
    """Returns the name of a thread's process with its labels, such as `app (rank 3)`."""
    labels = ", ".join(f"{key} {value}" for key, value in labels_of(thread).items())
    return f"{thread.process} ({labels})" if labels else thread.process
