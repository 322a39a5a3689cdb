"""Adds stacks to a finished index's tree, in memory."""

from collections.abc import Mapping

import numpy as np

from cardprof.results.decode import native
from cardprof.results.decode.native import ROOT_NODE
from cardprof.results.trace.arrays import Array, translated
from cardprof.results.waits.marks import Mark


class Branches:
    """New nodes, which are numbered on from those of `tree`."""

    def __init__(self, tree: Array, location_of_mark: Mapping[Mark, int]) -> None:
        self._tree, self._location_of_mark = tree, location_of_mark
        self._added: list[tuple[int, int]] = []  # Parents and labels.
        self._numbers: dict[tuple[int, int], int] = {}
        self._grafted: dict[tuple[int, int], int] = {}

    @property
    def added(self) -> Array:
        return np.array(self._added, native.NODE)

    def has(self, mark: Mark) -> bool:
        """Returns whether any new stack has this mark."""
        return any(label == self._location_of_mark[mark] for _, label in self._added)

    def alone(self, mark: Mark) -> np.uint32:
        """Returns the stack whose only frame is this mark."""
        return np.uint32(self._child(ROOT_NODE, self._location_of_mark[mark]))

    def marked(self, nodes: Array, mark: Mark) -> Array:
        """Returns these stacks, each with the mark as its new innermost frame."""
        return translated(nodes, lambda node: self._child(node, self._location_of_mark[mark]))

    def extended(self, nodes: Array, locations: Array) -> Array:
        """Returns these stacks, each with its location as its new innermost frame."""
        return np.array(list(map(self._child, nodes.tolist(), locations.tolist())), np.uint32)

    def grafted(self, outer: Array, inner: Array) -> Array:
        """Returns the stacks in which each of `outer` calls the whole of one of `inner`."""
        pairs = outer.astype(np.int64) << 32 | inner
        return translated(pairs, lambda pair: self._graft(*divmod(pair, 1 << 32)))

    def _graft(self, outer: int, inner: int) -> int:
        pending = []
        while inner != ROOT_NODE and (outer, inner) not in self._grafted:
            parent, label = self._node(inner)
            pending.append((inner, label))
            inner = parent
        node = self._grafted.get((outer, inner), outer)
        for inner, label in reversed(pending):
            node = self._grafted[outer, inner] = self._child(node, label)
        return node

    def _node(self, number: int) -> tuple[int, int]:
        if number >= len(self._tree):
            return self._added[number - len(self._tree)]
        parent, label = self._tree[number].tolist()
        return parent, label

    def _child(self, parent: int, label: int) -> int:
        if (parent, label) not in self._numbers:
            self._numbers[parent, label] = len(self._tree) + len(self._added)
            self._added.append((parent, label))
        return self._numbers[parent, label]
