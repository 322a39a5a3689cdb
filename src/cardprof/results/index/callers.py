"""Finds the locations from which a function was called, in all of an index's stacks."""

import numpy as np
from numpy.typing import NDArray

from cardprof.results.index.index import Index
from cardprof.symbols.model import Module


def callers_of(
    index: Index, rows: NDArray[np.intp], representatives: NDArray[np.intp], positions: list[int]
) -> list[set[tuple[Module, int] | None]]:
    """Returns the callers of some functions of one module. None is for a stack without any.

    `rows` are the module's locations, and `representatives` has, for each, the one location that
    stands for its function. `positions` count among the rows that stand for themselves.
    """
    chosen = rows[representatives == rows][positions]
    function_of = np.full(len(index.locations), -1, np.int32)
    function_of[chosen] = np.arange(len(chosen))
    function_of[rows] = function_of[representatives]
    labels, parents = index.nodes["label"], index.nodes["parent"]
    nodes = np.flatnonzero(function_of[labels[1:]] >= 0) + 1
    calling = np.where(parents[nodes] > 0, labels[parents[nodes]].astype(np.int64), -1)
    pairs = np.unique(function_of[labels[nodes]].astype(np.int64) << 32 | calling + 1)
    callers: list[set[tuple[Module, int] | None]] = [set() for _ in positions]
    modules, offsets = index.locations["module"], index.locations["offset"]
    for pair in pairs.tolist():
        row = (pair & 0xFFFFFFFF) - 1
        caller = (index.modules[modules[row]], int(offsets[row])) if row >= 0 else None
        callers[pair >> 32].add(caller)
    return callers
