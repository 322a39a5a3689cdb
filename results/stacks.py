"""Whole-tree passes over call stacks, which are stored as a prefix tree."""

import ctypes
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cardprof.results import native

Tree = NDArray[np.void]  # Of native.NODE. Node 0 is the root, and a parent precedes its children.
Numbers = NDArray[np.uint32]


def _taken(address: int, count: int, kind: np.dtype[Any]) -> NDArray[Any]:
    copy = native.view(address, count * kind.itemsize, kind).copy()
    native.free(address)
    return copy


def relabel(tree: Tree, starts: Numbers, chains: Numbers, leaves: Numbers) -> tuple[Tree, Numbers]:
    """The tree of just these stacks with label n replaced by chains[starts[n]:starts[n + 1]].

    Also returns the stacks' nodes in that tree.
    """
    renamed = np.zeros(len(tree), np.uint32)
    renamed[leaves] = 1
    count = ctypes.c_size_t()
    pointers = (array.ctypes.data for array in (starts, chains, renamed))
    address = native.relabel(tree.ctypes.data, len(tree), *pointers, count)
    return _taken(address, count.value, native.NODE), renamed[leaves]


def totals(
    tree: Tree, label_count: int, groups: Numbers, leaves: Numbers, weights: NDArray[np.float64]
) -> NDArray[np.void]:
    """For each group and label, the weight of the stacks that have it. `groups` must be sorted."""
    count = ctypes.c_size_t()
    pointers = (array.ctypes.data for array in (groups, leaves, weights))
    address = native.totals(tree.ctypes.data, label_count, *pointers, len(leaves), count)
    return _taken(address, count.value, native.TOTAL)
