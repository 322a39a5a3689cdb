"""Counts rows by their keys and their rough duration, over all slices of a trace.

A *bin* stands for the rows that have the same keys, and whose durations differ by under 2%. The
bins grow with the variety of a trace, and not with its length.
"""

from collections.abc import Iterable

import numpy as np

from cardprof.results.trace.arrays import Array
from cardprof.results.trace.tables import Columns

_SIX_BITS_OF_FRACTION = np.uint32(0xFFFE0000)
_MIX = np.uint64(0x9E3779B97F4A7C15)


def rounded(amounts: Array) -> Array:
    """Returns the amounts, less at most 1/64, as the bits of floats. Those sort as amounts do."""
    return amounts.astype(np.float32).view(np.uint32) & _SIX_BITS_OF_FRACTION


def hashed(columns: Iterable[Array]) -> Array:
    """Returns for each row a number that stands for its values in all these columns."""
    first, *others = columns
    key = first.astype(np.uint64)
    for column in others:
        key ^= key >> np.uint64(29)
        key *= _MIX
        key += column.astype(np.uint64)
    return key


class Histogram:
    """`bins` has each bin's keys, its `rounded` duration and its count. It starts empty."""

    def __init__(self) -> None:
        self.bins: Columns = {}
        self._hashes, self._numbers = np.empty(0, np.uint64), np.empty(0, np.int32)  # By hash.

    def add(self, keys: Columns, durations: Array) -> Array:
        """Counts some rows, and returns the number of each one's bin."""
        rows = keys | {"duration": rounded(durations)}
        hashes, places = np.unique(hashed(rows.values()), return_inverse=True)
        examples = np.empty(len(hashes), np.intp)
        examples[places] = np.arange(len(places))

        at, size = np.searchsorted(self._hashes, hashes), len(self._hashes)
        is_new = at == np.searchsorted(self._hashes, hashes, "right")
        self._hashes = np.insert(self._hashes, at[is_new], hashes[is_new])
        self._numbers = np.insert(self._numbers, at[is_new], np.arange(size, len(self._hashes)))
        new = {name: column[examples[is_new]] for name, column in rows.items()}
        for name, column in (new | {"count": np.zeros(is_new.sum(), np.int64)}).items():
            self.bins[name] = np.append(self.bins.get(name, column[:0]), column)

        numbers = self._numbers[np.searchsorted(self._hashes, hashes)]
        self.bins["count"][numbers] += np.bincount(places)
        return np.asarray(numbers[places])
