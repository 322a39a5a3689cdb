"""Gives worker threads the tasks of the threads they work for. See `results.trace.handovers`."""

import numpy as np

from cardprof.results.trace.arrays import Array, groups
from cardprof.results.trace.tables import Columns


def with_workers(spans: Columns, handovers: Columns) -> Columns:
    """Returns the spans, and on each worker a copy of the part in which it worked for their thread.

    Copies that begin and end together come outermost first.
    """
    parts = [spans]
    for rows in groups(handovers["thread"].astype(np.int64) << 32 | handovers["caller"]):
        theirs = np.flatnonzero(spans["thread"] == handovers["caller"][rows[0]])
        theirs = theirs[np.lexsort((-spans["end"][theirs], spans["start"][theirs]))]
        # One worker's handovers are in order, and never overlap.
        starts, ends = handovers["start"][rows], handovers["end"][rows]
        firsts = np.searchsorted(ends, spans["start"][theirs], "right")
        counts = np.maximum(np.searchsorted(starts, spans["end"][theirs]) - firsts, 0)
        copied, during = np.repeat(theirs, counts), _ranges(firsts, counts)
        copies = {name: column[copied] for name, column in spans.items()}
        copies["start"] = np.maximum(copies["start"], starts[during])
        copies["end"] = np.minimum(copies["end"], ends[during])
        copies["thread"] = handovers["thread"][rows[during]]
        parts.append(copies)
    return {name: np.concatenate([part[name] for part in parts]) for name in spans}


def _ranges(firsts: Array, counts: Array) -> Array:
    """Returns so many consecutive numbers from each of `firsts`, all in one array."""
    return np.asarray(
        np.repeat(firsts - np.cumsum(counts) + counts, counts) + np.arange(counts.sum())
    )
