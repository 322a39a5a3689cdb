"""Whole call stacks, for the formats that spell each one out."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cardprof.analysis.select import keys
from cardprof.analysis.select.keys import Values
from cardprof.analysis.select.samples import Samples
from cardprof.results.index import stacks
from cardprof.results.index.stacks import Numbers, Tree
from cardprof.symbols.model import CUT_STACK

_BATCH = 4096


class Frame(NamedTuple):
    """One frame of a stack: the values of the keys function, line and category, in order."""

    module: str
    function: str
    where: str = ""
    file: str | None = None
    line: int | None = None
    category: str | None = None

    @property
    def name(self) -> str:
        return f"{self.function} [{self.where}]" if self.where else self.function

    def name_in(self, shown: Mapping[str, str]) -> str:
        """Returns `name`, with what `shown` has in the place of the function's full name."""
        return shown.get(self.function, self.function) + self.name[len(self.function) :]


def frames_of(labels: list[Values | None]) -> list[Frame]:
    return [Frame(*values) if values else Frame(CUT_STACK, CUT_STACK) for values in labels]


@dataclass
class SampleStacks:
    """The stack of each sample, as a leaf of one tree.

    Unlike `fold`, it keeps the samples apart. Samples with equal frames have the same leaf.
    """

    tree: Tree
    frames: list[Frame]
    leaves: Numbers

    @classmethod
    def of(cls, samples: Samples, inline: bool, with_lines: bool = False) -> "SampleStacks":
        wanted = ["function", "line", "category"] if with_lines else ["function"]
        labels, nodes = keys.label(samples.card, wanted, inline), samples.card.index.nodes
        tree, leaves = stacks.relabel(nodes, labels, samples.column("node"))
        return cls(tree, frames_of(labels.values), leaves)

    @property
    def distinct(self) -> Numbers:
        is_used = np.zeros(len(self.tree), bool)
        is_used[self.leaves] = True
        return np.flatnonzero(is_used).astype(np.uint32)


def path_batches(
    tree: Tree, leaves: Numbers, size: int = _BATCH
) -> Iterator[tuple[Numbers, Numbers]]:
    """Yields batches of stacks: their labels, each outermost first, and the bounds between them."""
    parents, labels = np.ascontiguousarray(tree["parent"]), np.ascontiguousarray(tree["label"])
    for first in range(0, len(leaves), size):
        levels = [leaves[first : first + size]]
        while levels[-1].any():
            levels.append(np.where(levels[-1], parents[levels[-1]], 0))
        nodes = np.stack(levels[::-1], axis=1)
        bounds = np.append(0, np.cumsum(np.count_nonzero(nodes, axis=1)))
        yield labels[nodes[nodes != 0]], bounds.astype(np.uint32)


def paths(tree: Tree, leaves: Numbers, first_label: int = 0) -> Iterator[list[int]]:
    """Yields each stack's labels, outermost first, counted from `first_label`."""
    for labels, bounds in path_batches(tree, leaves):
        listed, edges = (labels + first_label).tolist(), bounds.tolist()
        yield from map(listed.__getitem__, map(slice, edges, edges[1:]))
