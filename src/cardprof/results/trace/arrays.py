"""Array work that the trace's tables share."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
_DENSE = 1 << 20
_LONG_RUN = 32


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


def stable_order(numbers: Array) -> Array:
    """Returns what a stable np.argsort does, several times sooner if the numbers are shuffled.

    Each number takes its place along in its low bits, and numpy sorts plain numbers with SIMD.
    """
    bits = len(numbers).bit_length()
    if not bits or numbers.dtype not in (np.int32, np.uint32, np.int64):
        return np.argsort(numbers, kind="stable")
    spread = int(numbers.max()) - (least := int(numbers.min()))
    if spread < 1 << 16:  # Such short keys are sorted by radix.
        return np.argsort((numbers - least).astype(np.uint16), kind="stable")
    if spread >> (63 - bits) or _is_nearly_sorted(numbers):
        return np.argsort(numbers, kind="stable")
    keys = np.subtract(numbers, least, dtype=np.int64)
    keys <<= bits
    keys |= np.arange(len(keys))
    keys.sort()
    keys &= (1 << bits) - 1
    return np.asarray(keys)


def in_order(times: Array) -> Array:
    """Returns the times sorted. If they are, it takes no memory for a copy."""
    if times.flags.c_contiguous and (times[1:] >= times[:-1]).all():
        return times
    return np.sort(times, kind="stable" if _is_nearly_sorted(times) else None)


def _is_nearly_sorted(numbers: Array) -> bool:
    """Returns whether they are in long ascending runs, which numpy's stable sort only merges."""
    return bool(np.count_nonzero(numbers[1:] < numbers[:-1]) * _LONG_RUN < len(numbers))


def span_order(starts: Array, ends: Array) -> Array:
    """Returns the spans in the order of their starts. Of those that tie, the longest is first."""
    order = stable_order(starts)
    starts = starts[order]
    ties = np.flatnonzero(starts[1:] == starts[:-1])
    tied = np.union1d(ties, ties + 1)
    order[tied] = order[tied][np.lexsort((-ends[order[tied]], starts[tied]))]
    return order


def taken(table: dict[str, Array], rows: Array | slice) -> dict[str, Array]:
    """Returns these rows of each column."""
    return {name: column[rows] for name, column in table.items()}


def concatenated(tables: Sequence[dict[str, Array]]) -> dict[str, Array]:
    """Returns the tables one after the other, with the columns of the first."""
    return {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}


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
    order = stable_order(key)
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
