"""Gives a GPU's samples their times and launches, which the GPU does not report.

It reports only how many each instruction got between two reads, and a little late. So a kernel's
samples are spread evenly over the time in which it ran before they were read.
"""

import numpy as np

from cardprof.results.trace.arrays import Array

_LONGEST_DELAY_NS = 300_000_000  # The driver decodes ten times a second, and the shim reads so.
_READ_INTERVAL_NS = 100_000_000
_PIECES = 64  # No row keeps more than this part of a read, so that a hot one is spread too.
_GOLDEN = (5**0.5 - 1) / 2


def place(
    read_ns: Array,
    counts: Array,
    starts: Array,
    ends: Array,
    kinds: Array,
    since_ns: int | None = None,
    goes_on: bool = False,
) -> tuple[Array, Array, Array, Array]:
    """Splits one kernel's rows into pieces, and returns each piece's row, count, launch and time.

    The launches must be in order of start. There must be at least one row and one launch.
    Each kind of launch, such as those of one stack, gets its share of a read to within one piece.

    A long run is placed in several calls. Earlier ones have then covered the time up to `since_ns`,
    and if it `goes_on`, later ones cover the time after the last read.
    """
    # The launches, laid end to end, make a line on which each read gets a stretch.
    lengths = np.maximum(ends - starts, 1)
    line = np.append(0, np.cumsum(lengths))

    def reached(times: Array) -> Array:
        last = np.maximum(np.searchsorted(starts, times, "right") - 1, 0)
        return np.asarray(line[last] + np.clip(times - starts[last], 0, lengths[last]))

    reads, read_of = np.unique(read_ns, return_inverse=True)
    totals = np.bincount(read_of, counts)
    begin = 0 if since_ns is None else reached(np.array(min(since_ns, reads[0])))
    end = reached(reads[-1]) if goes_on else line[-1]
    steady = begin + np.cumsum(totals) / totals.sum() * (end - begin)
    lasts = np.clip(steady, reached(reads - _LONGEST_DELAY_NS), reached(reads)).astype(np.int64)
    firsts = np.append(begin, lasts[:-1])

    pieces = np.clip(np.ceil(counts * _PIECES / totals[read_of]), 1, counts).astype(np.int64)
    rows = np.repeat(np.arange(len(counts)), pieces)
    number = np.arange(len(rows)) - np.repeat(np.cumsum(pieces) - pieces, pieces)
    among, read = pieces[rows], read_of[rows]
    piece_counts = (counts[rows] + number) // among
    # A read's pieces fill its stretch, each with room for its count, and the rows take turns.
    order = np.lexsort(((number + (rows + 1) * _GOLDEN % 1) / among, read))
    before = np.empty_like(piece_counts)
    before[order] = np.cumsum(piece_counts[order]) - piece_counts[order]
    before = before - (np.cumsum(totals) - totals)[read] + piece_counts * ((read + 1) * _GOLDEN % 1)
    spots = firsts[read] + ((lasts - firsts)[read] * before / totals[read]).astype(np.int64)
    spots = np.minimum(spots, np.maximum(lasts[read] - 1, 0))
    spots = _by_kind(spots, line, np.append(begin, lasts), kinds)
    launches = np.searchsorted(line, spots, "right") - 1
    return rows, piece_counts, launches, starts[launches] + spots - line[launches]


def _by_kind(spots: Array, line: Array, lasts: Array, kinds: Array) -> Array:
    """Moves spots to where they would be if each stretch had its launches in order of their kinds.

    Evenly spaced spots would otherwise fall in step with a loop, and favour some of its launches.
    """
    cuts = np.union1d(line, lasts)
    begins, lengths = cuts[:-1], np.diff(cuts)
    kind = kinds[np.searchsorted(line, begins, "right") - 1]
    order = np.lexsort((kind, np.searchsorted(lasts, begins, "right")))
    moved = np.cumsum(lengths[order]) - lengths[order]
    part = np.searchsorted(moved, spots, "right") - 1
    return np.asarray(begins[order][part] + spots - moved[part])


def has_one_stack(read_ns: Array, chosen: Array, starts: Array, ends: Array, nodes: Array) -> Array:
    """Returns for each piece whether all launches that its read may hold have its launch's stack.

    `chosen` has the pieces' launches, and `nodes` the stacks of the launches.
    """
    earliest = read_ns - _LONGEST_DELAY_NS - _READ_INTERVAL_NS
    firsts = np.minimum(np.searchsorted(np.maximum.accumulate(ends), earliest), chosen)
    lasts = np.maximum(np.searchsorted(starts, read_ns) - 1, chosen)
    changes = np.append(0, np.cumsum(nodes[1:] != nodes[:-1]))
    return np.asarray(changes[firsts] == changes[lasts])
