"""Gives a GPU's samples their times and launches, which the GPU does not report.

It reports only how many each instruction got between two reads, and a little late. So a kernel's
samples are spread evenly over the time in which it ran before they were read.
"""

import numpy as np

from cardprof.results.trace.arrays import Array

_LONGEST_DELAY_NS = 300_000_000  # The driver decodes ten times a second, and the shim reads so.
_READ_INTERVAL_NS = 100_000_000
_PIECES = 32  # No row keeps more than this part of a read, so that a hot one is spread too.
_GOLDEN = (5**0.5 - 1) / 2


def place(
    read_ns: Array, counts: Array, starts: Array, ends: Array
) -> tuple[Array, Array, Array, Array]:
    """Splits one kernel's rows into pieces, and returns each piece's row, count, launch and time.

    The launches must be in order of start. There must be at least one row and one launch.
    """
    # The launches, laid end to end, make a line on which each read gets a stretch.
    lengths = np.maximum(ends - starts, 1)
    line = np.append(0, np.cumsum(lengths))

    def reached(times: Array) -> Array:
        last = np.maximum(np.searchsorted(starts, times, "right") - 1, 0)
        return np.asarray(line[last] + np.clip(times - starts[last], 0, lengths[last]))

    reads, read_of = np.unique(read_ns, return_inverse=True)
    totals = np.bincount(read_of, counts)
    steady = np.cumsum(totals) / totals.sum() * line[-1]
    lasts = np.clip(steady, reached(reads - _LONGEST_DELAY_NS), reached(reads))
    firsts = np.append(0, lasts[:-1])

    pieces = np.clip(np.ceil(counts * _PIECES / totals[read_of]), 1, counts).astype(np.int64)
    rows = np.repeat(np.arange(len(counts)), pieces)
    number = np.arange(len(rows)) - np.repeat(np.cumsum(pieces) - pieces, pieces)
    among, read = pieces[rows], read_of[rows]
    spots = firsts[read] + (lasts - firsts)[read] * (number + (rows + 1) * _GOLDEN % 1) / among
    spots = np.clip(spots.astype(np.int64), 0, np.maximum(lasts[read].astype(np.int64) - 1, 0))
    launches = np.searchsorted(line, spots, "right") - 1
    piece_counts = (counts[rows] + number) // among
    return rows, piece_counts, launches, starts[launches] + spots - line[launches]


def has_one_stack(read_ns: Array, chosen: Array, starts: Array, ends: Array, nodes: Array) -> Array:
    """Returns for each piece whether all launches that its read may hold have its launch's stack.

    `chosen` has the pieces' launches, and `nodes` the stacks of the launches.
    """
    earliest = read_ns - _LONGEST_DELAY_NS - _READ_INTERVAL_NS
    firsts = np.minimum(np.searchsorted(np.maximum.accumulate(ends), earliest), chosen)
    lasts = np.maximum(np.searchsorted(starts, read_ns) - 1, chosen)
    changes = np.append(0, np.cumsum(nodes[1:] != nodes[:-1]))
    return np.asarray(changes[firsts] == changes[lasts])
