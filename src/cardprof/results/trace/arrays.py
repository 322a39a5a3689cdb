"""Array work that the trace's tables share."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
_DENSE = 1 << 20


def translated(numbers: Array, translate: Callable[[int], int]) -> Array:
    """Returns each number's translation. It calls `translate` once for each distinct number."""
    if len(numbers) > 4096 and numbers.min() >= 0 and numbers.max() < _DENSE:
        counts = np.bincount(numbers.astype(np.intp))
        table, used = np.zeros(len(counts), np.uint32), np.flatnonzero(counts)
        table[used] = [translate(number) for number in used.tolist()]
        return table[numbers]
    distinct, places = np.unique(numbers, return_inverse=True)
    return np.array([translate(number) for number in distinct.tolist()], np.uint32)[places]


def compact(numbers: Array, bound: int) -> tuple[Array, Array]:
    """Returns the distinct numbers, which are below `bound`, and each one's place among them.

    It is np.unique with its inverse, but does not sort where a table is small enough.
    """
    if bound > max(4 * len(numbers), 1 << 16):
        return np.unique(numbers, return_inverse=True)
    is_used = np.zeros(bound, bool)
    is_used[numbers] = True
    return np.flatnonzero(is_used), (np.cumsum(is_used) - 1)[numbers]


def taken(table: dict[str, Array], rows: Array | slice) -> dict[str, Array]:
    """Returns these rows of each column."""
    return {name: column[rows] for name, column in table.items()}


def ranges(firsts: Array, counts: Array) -> Array:
    """Returns, one after the other, the `counts[n]` numbers from each `firsts[n]` on."""
    return np.asarray(
        np.repeat(firsts - np.cumsum(counts) + counts, counts) + np.arange(counts.sum())
    )


def runs(*keys: Array) -> Iterator[slice]:
    """Returns the stretches over which no key changes."""
    changes = np.logical_or.reduce([key[1:] != key[:-1] for key in keys])
    bounds = [0, *(np.flatnonzero(changes) + 1).tolist(), len(keys[0])] if len(keys[0]) else []
    return map(slice, bounds, bounds[1:])


def groups(key: Array) -> Iterator[Array]:
    """Returns the rows of each distinct key, in their present order."""
    if len(key) and (key == key[0]).all():
        return iter([np.arange(len(key))])
    order = np.argsort(key, kind="stable")
    return (order[run] for run in runs(key[order]))


def innermost(starts: Array, ends: Array, times: Array) -> Array:
    """Returns, for each time, the span that started last of those that hold it, or -1."""
    if not len(starts):
        return np.full(len(times), -1)
    order = np.lexsort((-ends, starts))
    starts, ends = starts[order], np.append(ends[order], np.iinfo(np.int64).max)  # For -1.
    # Each span points at the nearest earlier one that outlasts it. Those between cannot matter.
    outer = np.arange(-1, len(starts) - 1)
    moving = np.arange(len(starts))
    while len(moving := moving[ends[outer[moving]] <= ends[moving]]):
        outer[moving] = outer[outer[moving]]
    found = np.searchsorted(starts, times, "right") - 1
    moving = np.arange(len(times))
    while len(moving := moving[ends[found[moving]] <= times[moving]]):
        found[moving] = outer[found[moving]]
    return np.where(found < 0, -1, order[found])


def within(spans: list[tuple[int, int]], times: Array) -> Array:
    """Returns which times lie in a span. The spans must be in order, and apart."""
    return (np.searchsorted(np.array(spans, np.int64).ravel(), times, "right") % 2).astype(bool)
