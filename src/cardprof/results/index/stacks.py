"""Passes over call stacks, which are stored as a prefix tree."""

import ctypes
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cardprof.results.decode import native

Tree = NDArray[np.void]  # Of native.NODE. Node 0 is the root, and a parent precedes its children.
Numbers = NDArray[np.uint32]


@dataclass
class Relabelling:
    """Label n stands for the labels chains[starts[n]:starts[n + 1]], outermost first."""

    starts: Numbers
    chains: Numbers

    @classmethod
    def one_to_one(cls, labels: Numbers) -> "Relabelling":
        return cls(np.arange(len(labels) + 1, dtype=np.uint32), labels)

    @property
    def innermost(self) -> Numbers:
        return self.chains[self.starts[1:] - 1]

    @property
    def size(self) -> int:
        return int(self.chains.max(initial=0)) + 1


def _arguments(tree: Tree, new: Relabelling, groups: Numbers | None, leaves: Numbers) -> list[Any]:
    arrays = (array.ctypes.data for array in (tree, new.starts, new.chains))
    grouping = None if groups is None else groups.ctypes.data
    return [
        native.Labelled(*arrays, len(tree), new.size),
        native.Stacks(grouping, leaves.ctypes.data, len(leaves)),
    ]


def _taken(address: int, count: int, kind: np.dtype[Any]) -> NDArray[Any]:
    """Returns a copy of an array that C allocated, and frees the original."""
    copy = native.view(address, count, kind).copy()
    native.free(address)
    return copy


def relabel(
    tree: Tree,
    new: Relabelling,
    leaves: Numbers,
    groups: Numbers | None = None,
    merges_runs: bool = False,
) -> tuple[Tree, Numbers]:
    """Returns the tree of just these stacks under their new labels, and their nodes in it.

    With `groups`, which are sorted, each stack starts with the label new.size + its group.
    """
    leaves = np.ascontiguousarray(leaves)
    renamed, count = np.empty(len(leaves), np.uint32), ctypes.c_size_t()
    arguments = _arguments(tree, new, groups, leaves)
    address = native.relabel(*arguments, merges_runs, renamed.ctypes.data, count)
    return _taken(address, count.value, native.NODE), renamed


def branch_weights(tree: Tree, weights: NDArray[Any]) -> NDArray[np.float64]:
    """Returns each node's weight together with that of all nodes below it."""
    totals = np.array(weights, np.float64)
    native.add_up(tree.ctypes.data, len(tree), totals.ctypes.data)
    return totals


def sums(
    tree: Tree,
    new: Relabelling,
    groups: Numbers,
    leaves: Numbers,
    counts: Numbers,
    weights: NDArray[np.uint64],
) -> NDArray[np.void]:
    """Returns the sums of these stacks for each group and label, as rows of native.SUM.

    `groups` must be sorted. It is quickest where neighbours have similar stacks.
    """
    count = ctypes.c_size_t()
    arguments = _arguments(tree, new, groups, leaves)
    address = native.sums(*arguments, counts.ctypes.data, weights.ctypes.data, count)
    return _taken(address, count.value, native.SUM)
