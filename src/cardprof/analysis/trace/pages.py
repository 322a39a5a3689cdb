"""Chooses one page of a long list of launches, without making a row for each."""

from typing import NamedTuple

import numpy as np

from cardprof.analysis.trace import trace_keys
from cardprof.analysis.trace.trace_rows import Traced
from cardprof.results.trace.arrays import Array

_TEXT_KEYS = ("name", "work_sizes", "task")


class Page(NamedTuple):
    first: int
    size: int
    order_by: str = ""  # The key of a column. By default, they are in order of their starts.
    is_descending: bool = False
    find: str = ""  # A part of the kernel's name.


def chosen_by(page: Page, chosen: list[Traced]) -> tuple[list[Traced], list[int], int]:
    """Returns each card's part of the page, those rows' order, and the whole list's length."""
    if text := page.find.casefold():
        chosen = [traced.part(np.flatnonzero(_has(traced, text))) for traced in chosen]
    starts = np.concatenate([traced.session_ns(traced["start"]) for traced in chosen])
    keys = _sort_keys(chosen, page.order_by, starts) * (-1 if page.is_descending else 1)
    end = min(page.first + page.size, len(keys))
    if page.first >= end:
        return [], [], len(keys)
    near = np.flatnonzero(keys <= np.partition(keys, end - 1)[end - 1])
    shown = near[np.lexsort((starts[near], keys[near]))][page.first : end]
    listed, bounds = np.sort(shown), np.cumsum([0, *(len(traced["start"]) for traced in chosen)])
    parts = [
        traced.part(listed[(listed >= first) & (listed < last)] - first)
        for traced, first, last in zip(chosen, bounds, bounds[1:], strict=False)
    ]
    return parts, np.searchsorted(listed, shown).tolist(), len(keys)


def _has(traced: Traced, text: str) -> Array:
    return np.array([text in name.casefold() for name in traced.lists.texts], bool)[traced["name"]]


def _sort_keys(chosen: list[Traced], key: str, starts: Array) -> Array:
    if key in _TEXT_KEYS:
        labelled = [_labels(traced, key) for traced in chosen]
        known = sorted({text for _, texts in labelled for text in texts})
        parts = [
            np.searchsorted(np.array(known, object), texts)[n] for n, texts in labelled if len(n)
        ]
        return np.concatenate([starts[:0], *parts])
    read = {
        "duration_ns": lambda traced: traced["end"] - traced["start"],
        "queue_delay_ns": lambda traced: traced["start"] - traced["queued"],
        "outlier": lambda traced: traced["is_slow"],
        "queue": lambda traced: traced["queue"],
    }.get(key)
    return np.concatenate(list(map(read, chosen)), dtype=np.int64) if read else starts


def _labels(traced: Traced, key: str) -> tuple[Array, list[str]]:
    if key == "name":
        return traced["name"], [text.casefold() for text in traced.lists.texts]
    numbers, values = trace_keys.KEYS[key].read(traced.card, traced.table)
    return numbers[traced.rows], [(each[0] or "").casefold() for each in values]
