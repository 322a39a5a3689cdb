"""Finds the commands that took unusually long, by comparing like with like."""

import numpy as np

from cardprof.results import variants
from cardprof.results.trace.arrays import Array, groups, outliers
from cardprof.results.trace.tables import Columns, Lists

# So many commands of like duration are a cluster, unless they are rare too.
_FEWEST_IN_A_CLUSTER, _RARE_SHARE = 8, 0.01
_LIKE_DURATION = 1.25
_MIX = np.uint64(0x9E3779B97F4A7C15)


def slow_commands(table: Columns, lists: Lists) -> Array:
    """Returns which commands took unusually long for their code, sizes, device and stack.

    One that is alone with its stack is compared with those of all stacks, since a compiler may
    give an unusual turn of a loop its own copy of the call.
    """
    alike = variants.of_commands(table, lists)[0].astype(np.uint64)
    for name in ("name", "shape", "device", "bytes"):
        alike = _combined(alike, table[name])
    with_stack, durations = _combined(alike, table["stack"]), table["end"] - table["start"]
    is_slow = _outside_clusters(with_stack, durations)
    _, firsts, counts = np.unique(with_stack, return_index=True, return_counts=True)
    alone = firsts[counts == 1]
    rows = np.flatnonzero(np.isin(alike, alike[alone]))
    is_slow[alone] = _outside_clusters(alike[rows], durations[rows])[np.searchsorted(rows, alone)]
    return is_slow


def _combined(key: Array, column: Array) -> Array:
    return np.asarray((key ^ key >> np.uint64(29)) * _MIX + column)


def _outside_clusters(key: Array, durations: Array) -> Array:
    """Returns the outliers among those of one key, less any that have many of like duration.

    One call may serve problems of several sizes, and each of those makes a cluster.
    """
    is_slow = outliers(key, durations)
    suspects = np.flatnonzero(np.isin(key, np.unique(key[is_slow])))
    for places in groups(key[suspects]):
        rows = suspects[places]
        slow, ordered = rows[is_slow[rows]], np.sort(durations[rows])
        first = np.searchsorted(ordered, durations[slow] / _LIKE_DURATION)
        end = np.searchsorted(ordered, durations[slow] * _LIKE_DURATION, "right")
        is_slow[slow] = end - first < max(_FEWEST_IN_A_CLUSTER, _RARE_SHARE * len(rows))
    return is_slow
