"""Selected samples, summed by group and call stack, with the frames labelled by some keys."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from cardprof.analysis.select import keys
from cardprof.analysis.select.keys import Values
from cardprof.analysis.select.samples import Samples, code_keys, grouped, sample_keys
from cardprof.results.index import stacks
from cardprof.results.index.stacks import Numbers, Tree
from cardprof.results.trace.arrays import compact


class Stacks(Struct):
    """One entry for each distinct group and stack, sorted by group."""

    tree: Tree
    labels: list[Values | None]
    group_values: list[Values]
    groups: Numbers
    leaves: Numbers
    counts: NDArray[np.float64]
    weights: NDArray[np.float64]


def fold(samples: Samples, group_by: Sequence[str], inline: bool, step: int = 1) -> Stacks:
    """Returns the samples summed by group and stack. It reads only one row of every `step`."""
    card = samples.card
    rows = samples.rows if step == 1 else samples.thinned(step)
    nodes, *amounts = (card.index.columns[name][rows] for name in ("node", "count", "period"))
    reads = [key.read(card) for key in sample_keys(group_by)]
    groups, group_values = grouped(len(nodes), [(ids[rows], values) for ids, values in reads])
    labels = keys.label(card, code_keys(group_by), inline)
    tree, leaves = stacks.relabel(card.index.nodes, labels, nodes)
    pairs, numbers = compact(groups * len(tree) + leaves, len(group_values) * len(tree))
    counts, weights = (
        np.bincount(numbers, amount, len(pairs)).astype(np.float64) for amount in amounts
    )
    groups, leaves = (part.astype(np.uint32) for part in np.divmod(pairs, len(tree)))
    return Stacks(tree, labels.values, group_values, groups, leaves, counts, weights)
