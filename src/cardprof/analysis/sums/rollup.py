"""Sums that are made once and kept, so that a table over millions of rows reads few of them.

Rows are cut into blocks, and each block into cells, by bins of its rows' event, thread (or CPU) and
kind of code. A question uses every cell whose rows it would treat alike, and reads only the others.

The viewer has them made in the background. Until then, it adds up the rows of each distinct stack,
and walks each of those once.
"""

import threading
import zlib
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar
from weakref import WeakSet

import msgspec
import numpy as np
from numpy.typing import NDArray

from cardprof.analysis.select import keys, thread_rows
from cardprof.analysis.select.samples import Array, Rows, Samples
from cardprof.analysis.sums import derived
from cardprof.results.decode import native
from cardprof.results.index import stacks
from cardprof.results.index.index import Index
from cardprof.results.index.stacks import Relabelling
from cardprof.results.result import Card, Result

BLOCK_ROWS = 1 << 17  # At most.
_FEWEST_BLOCKS = 64  # A range of time has to read the rows of the two that it cuts.
Axes = tuple[str, str, str]
_AXES: list[Axes] = [("event", middle, "location") for middle in ("thread", "cpu")]
_BINS = 16  # On each axis. The busiest get one each, and all others share the last.
_CELLS = _BINS**3  # In a block.
_WORKERS = 4
_MOST_NODES_A_ROW = 2
_ROWS_IN_MEMORY = 8 * BLOCK_ROWS
T = TypeVar("T")
Map = Callable[[Callable[[int], Array], range], Iterable[Array]]
_in_background: WeakSet[Result] = WeakSet()
_one_build_at_a_time = threading.Lock()


def _block_rows(index: Index) -> int:
    return min(BLOCK_ROWS, index.summary.rows // _FEWEST_BLOCKS + 1)


def in_parallel(work: Callable[[T], Array], parts: Iterable[T]) -> list[Array]:
    with ThreadPoolExecutor(_WORKERS) as pool:
        return list(pool.map(work, parts))


def walk(index: Index, labels: Relabelling, rows: Rows, groups: Array) -> NDArray[np.void]:
    """Returns the rows' sums by group and label, as an array of native.SUM."""
    columns = index.columns
    # A thread's successive stacks are alike. Short keys are sorted by radix.
    order = np.argsort(columns["thread"][rows].astype(np.uint16), kind="stable")
    groups = groups.astype(np.min_scalar_type(groups.max(initial=0)))
    order = order[np.argsort(groups[order], kind="stable")]
    amounts = (columns[name][rows][order] for name in ("node", "count", "period"))
    return stacks.sums(index.nodes, labels, groups[order].astype(np.uint32), *amounts)


class _Stored(msgspec.Struct):
    bins: dict[str, memoryview]
    sums: memoryview


@dataclass
class Rollup:
    """A card's sums for each cell of each block."""

    bins: dict[str, NDArray[np.uint8]]  # By axis, in their order, then value.
    sums: NDArray[np.void]  # In order of their group, which is block * _CELLS + cell.

    @classmethod
    def of(cls, card: Card, labels: Relabelling, axes: Axes) -> "Rollup | _Unfinished":
        """Returns the card's rollup for these labels and axes, from its cache if it is there."""

        def make() -> bytes:
            rollup = work.result() if work else cls._builder(card, labels, axes)(in_parallel)
            views = {axis: values.data for axis, values in rollup.bins.items()}
            return msgspec.msgpack.encode(_Stored(views, rollup.sums.view(np.uint8).data))

        def read(data: memoryview) -> Rollup:
            stored = msgspec.msgpack.decode(data, type=_Stored)
            bins = {axis: np.frombuffer(values, np.uint8) for axis, values in stored.bins.items()}
            rollup = cls(bins, np.frombuffer(stored.sums, native.SUM))
            if not rollup._fits(_sizes(card.index, axes), labels):
                raise ValueError("the sums are of another index")
            return rollup

        mark = zlib.crc32(labels.chains.data, zlib.crc32(labels.starts.data))
        name = f"sums-{axes[1]}-{labels.size}-{mark:08x}-{_block_rows(card.index)}"
        work: Future[Rollup] | None = card.remembered.get((Future, name))
        if not work and card.result in _in_background and not derived.is_kept(card, name):
            work = card.remembered[Future, name] = _started(cls._builder(card, labels, axes))

        def finish() -> Rollup:
            card.remembered.pop((Future, name), None)
            return derived.kept(card, name, make, read)

        return _Unfinished(labels, finish) if work and not work.done() else finish()

    def _fits(self, sizes: dict[str, int], labels: Relabelling) -> bool:
        return (
            [(axis, len(values)) for axis, values in self.bins.items()] == list(sizes.items())
            and all(values.max() < _BINS for values in self.bins.values())
            and self.sums["label"].max(initial=0) < labels.size
        )

    @classmethod
    def _builder(cls, card: Card, labels: Relabelling, axes: Axes) -> Callable[[Map], "Rollup"]:
        """Returns what builds the rollup, given a way to map. Any thread may call that."""
        index, block_rows = card.index, _block_rows(card.index)
        kinds: dict[str, Array] = {
            axis: np.arange(size) for axis, size in _sizes(index, axes).items()
        }
        kinds["location"] = keys.label(card, ["module", "category"]).innermost
        step = index.summary.rows // BLOCK_ROWS + 1  # A part of the rows shows who is busy.
        bins = {axis: _binned(kind, index.columns[axis][::step]) for axis, kind in kinds.items()}

        index.release()

        def block(first: int) -> Array:
            rows = slice(first, first + block_rows)
            cells = _cell([bins[a].take(index.columns[a][rows]).astype(np.uint16) for a in axes])
            sums = walk(index, labels, rows, cells)
            sums["group"] += first // block_rows * _CELLS
            if first % _ROWS_IN_MEMORY < block_rows:
                index.release()
            return sums

        def build(mapped: Map) -> Rollup:
            blocks = list(mapped(block, range(0, index.summary.rows, block_rows)))
            index.release()
            return cls(bins, np.concatenate(blocks))

        return build

    def split(
        self, samples: Samples, groupings: dict[str, Array]
    ) -> tuple[NDArray[np.void], dict[str, Array], list[Rows]]:
        """Returns the usable sums, a value of each axis for each cell, and the rows left to read.

        `groupings` has, for some axes, the group of each value.
        """
        serves, examples, mixed = [], {}, {}
        for axis, bins in self.bins.items():
            answers = (groupings.get(axis, 0) + 1) * samples.wanted.get(axis, np.ones_like(bins))
            example = np.zeros(_BINS, np.intp)
            example[bins] = np.arange(len(bins))
            is_mixed = np.bincount(bins[answers != answers[example][bins]], minlength=_BINS) > 0
            serves.append(~is_mixed & (answers[example] > 0))
            examples[axis], mixed[axis] = example, is_mixed[bins]
        of_cell = np.unravel_index(np.arange(_CELLS), (_BINS,) * len(self.bins))
        cell_serves = np.logical_and.reduce([s[n] for s, n in zip(serves, of_cell, strict=True)])

        span, size = samples.span, samples.card.index.summary.rows
        block_rows = _block_rows(samples.card.index)
        first = -(-span.start // block_rows)
        end = -(-size // block_rows) if span.stop == size else span.stop // block_rows
        inner = slice(first * block_rows, min(end * block_rows, size))
        sums = self.sums[slice(*(_first_of(self.sums, n * _CELLS) for n in (first, end)))]
        if not cell_serves.all():
            sums = sums.compress(cell_serves[sums["group"] % _CELLS])
        edges = slice(span.start, inner.start), slice(inner.stop, span.stop)
        return (
            sums,
            {axis: examples[axis][n] for axis, n in zip(self.bins, of_cell, strict=True)},
            [*map(samples.rows_in, edges), *_in_mixed_bins(samples, inner, mixed)],
        )


@dataclass
class _Unfinished:
    """Stands in for a rollup that is still being made."""

    labels: Relabelling
    finish: Callable[[], Rollup]  # It waits.

    def split(
        self, samples: Samples, groupings: dict[str, Array]
    ) -> tuple[NDArray[np.void], dict[str, Array], list[Rows]]:
        """Returns what `Rollup.split` does. All selected rows are in one cell, and none is left."""
        index, span = samples.card.index, samples.span
        # Where stacks hardly repeat, adding them up first would cost memory and save nothing.
        if groupings or len(index.nodes) > _MOST_NODES_A_ROW * index.summary.rows:
            return self.finish().split(samples, groupings)
        counts = np.zeros(len(index.nodes), np.uint32)
        weights = np.zeros(len(index.nodes), np.uint64)
        for first in range(span.start, span.stop, _ROWS_IN_MEMORY):
            rows = samples.rows_in(slice(first, min(first + _ROWS_IN_MEMORY, span.stop)))
            nodes = index.columns["node"][rows].astype(np.intp)
            np.add.at(counts, nodes, index.columns["count"][rows])
            np.add.at(weights, nodes, index.columns["period"][rows])
            index.release()
        used = np.flatnonzero(counts).astype(np.uint32)
        amounts = np.zeros_like(used), used, counts[used], weights[used]
        sums = stacks.sums(index.nodes, self.labels, *amounts)
        return sums, {"event": np.zeros(1, np.intp)}, [slice(0, 0)]


def build_in_background(result: Result) -> None:
    """From now on, no question waits for this result's rollups if it can do without them."""
    _in_background.add(result)


def _started(build: Callable[[Map], Rollup]) -> Future[Rollup]:
    """Starts a build on one thread, which leaves the other cores to the questions."""
    work = Future[Rollup]()

    def run() -> None:
        with _one_build_at_a_time:
            try:
                work.set_result(build(map))
            except Exception as error:  # Whoever takes the result gets it.
                work.set_exception(error)

    threading.Thread(target=run, daemon=True).start()  # An exit must not wait for it.
    return work


def axes_for(samples: Samples, columns: Iterable[str | None]) -> Axes | None:
    """Returns the axes of a rollup that can answer about these columns, if one would help."""
    if samples.span.stop - samples.span.start < 2 * BLOCK_ROWS or samples.mask is not None:
        return None
    if not samples.card.index.is_stored:
        return None
    asked = {*samples.wanted, *columns}
    return next((axes for axes in _AXES if asked <= {*axes}), None)


def cells_of(sums: NDArray[np.void]) -> Array:
    return np.asarray(sums["group"] % _CELLS)


def _first_of(sums: NDArray[np.void], group: int) -> int:
    return bisect_left(sums["group"], group)  # numpy's search would first copy the whole column.


def _in_mixed_bins(samples: Samples, span: slice, mixed: dict[str, Array]) -> Iterator[Rows]:
    """Yields the selected rows of the bins whose values a question treats differently."""
    done: dict[str, Array] = {}
    for axis, is_mixed in mixed.items():
        if is_mixed.any():
            yield _rows(samples, span, done | {axis: is_mixed})
            done[axis] = ~is_mixed


def _rows(samples: Samples, span: slice, also: dict[str, Array]) -> Rows:
    if "thread" in samples.wanted and "thread" in also:
        threads = np.flatnonzero(samples.wanted["thread"] & also["thread"]).tolist()
        if 0 < len(threads) <= thread_rows.MOST_THREADS:
            return samples.among(thread_rows.of_threads(samples.card, threads, span), **also)
    return samples.rows_in(span, **also)


def _sizes(index: Index, axes: Axes) -> dict[str, int]:
    middle = len(index.summary.threads) if "thread" in axes else index.cpu_bound
    return dict(zip(axes, (len(index.summary.events), middle, len(index.locations)), strict=True))


def _binned(kinds: Array, seen: Array) -> NDArray[np.uint8]:
    """Returns each value's bin. The kinds that are most often `seen` get a bin to themselves."""
    busiest = np.argsort(-np.bincount(kinds[seen], minlength=kinds.max() + 1), kind="stable")
    return np.minimum(np.argsort(busiest), _BINS - 1).astype(np.uint8)[kinds]


def _cell(bins: list[Array]) -> Array:
    event, thread, location = bins
    return np.asarray((event * _BINS + thread) * _BINS + location)
