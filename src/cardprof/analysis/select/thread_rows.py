"""The rows of a few threads, found without reading those of the others."""

import numpy as np
from numpy.typing import NDArray

from cardprof.analysis.select.samples import Array
from cardprof.analysis.sums import derived
from cardprof.results.result import Card
from cardprof.results.trace.arrays import ranges

MOST_THREADS = 64  # Each costs a search of its own, so more get one pass over the column.
_ROWS_AT_ONCE = 1 << 18


def of_threads(card: Card, threads: list[int], span: slice) -> NDArray[np.intp]:
    """Returns the rows of these threads in the span: thread by thread, in order of time."""
    starts, rows = _by_thread(card)
    bounds = np.array([span.start, span.stop], rows.dtype)
    parts = (rows[starts[thread] : starts[thread + 1]] for thread in threads)
    return np.concatenate(
        [part[slice(*part.searchsorted(bounds))] for part in parts], dtype=np.intp
    )


def _by_thread(card: Card) -> tuple[Array, Array]:
    """Returns where each thread's rows start, and all rows in that order."""
    column, threads = card.index.columns["thread"], len(card.index.summary.threads)
    kind = np.min_scalar_type(len(column))

    def make() -> bytes:
        parts = [slice(n, n + _ROWS_AT_ONCE) for n in range(0, len(column), _ROWS_AT_ONCE)]
        counts = sum(np.bincount(column[part], minlength=threads) for part in parts)
        found = np.zeros(threads + 1 + len(column), kind)
        found[1 : threads + 1] = np.cumsum(counts)
        free = found[:threads].astype(np.intp) + threads + 1  # Where each thread's next row goes.
        for part in parts:
            some = np.bincount(column[part], minlength=threads)
            # Short keys are sorted by radix.
            order = np.argsort(column[part].astype(np.min_scalar_type(threads)), kind="stable")
            found[ranges(free, some)] = order + part.start
            free += some
        card.index.release()
        return found.tobytes()

    def read(data: memoryview) -> tuple[Array, Array]:
        starts, rows = np.split(np.frombuffer(data, kind), [threads + 1])
        if len(rows) != len(column) or rows.max() >= len(column):
            raise ValueError("the rows are of another index")
        return starts, rows

    return derived.kept(card, "rows-thread", make, read)
