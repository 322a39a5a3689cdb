"""Selected samples, summed by group and call stack, with the frames labelled by some keys."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cardprof.analysis import keys
from cardprof.analysis.keys import Values
from cardprof.analysis.selection import Samples
from cardprof.results import stacks
from cardprof.results.stacks import Numbers, Tree


@dataclass
class Stacks:
    """One entry for each distinct group and stack, sorted by group."""

    tree: Tree
    labels: list[Values | None]
    group_values: list[Values]
    groups: Numbers
    leaves: Numbers
    counts: NDArray[np.float64]
    weights: NDArray[np.float64]


def fold(samples: Samples, group_by: Sequence[str], inline: bool) -> Stacks:
    card = samples.card
    groups, group_values = _groups(samples, [key for key in group_by if key in keys.SAMPLE_KEYS])
    labels = keys.label(card, [key for key in group_by if key in keys.CODE_KEYS], inline)
    tree, leaves = stacks.relabel(
        card.index.nodes, labels.starts, labels.chains, samples.column("node")
    )
    periods, sizes = samples.column("period"), samples.column("count")
    if groups is None:
        counts = np.bincount(leaves, sizes, 1)
        pairs = np.flatnonzero(counts)
        counts, weights = counts[pairs], np.bincount(leaves, periods, 1)[pairs]
    else:
        pairs, numbers = np.unique(groups * len(tree) + leaves, return_inverse=True)
        counts, weights = np.bincount(numbers, sizes), np.bincount(numbers, periods)
    group_numbers, nodes = (part.astype(np.uint32) for part in np.divmod(pairs, len(tree)))
    return Stacks(
        tree,
        labels.values,
        group_values,
        group_numbers,
        nodes,
        counts.astype(np.float64),
        weights.astype(np.float64),
    )


def _groups(samples: Samples, names: list[str]) -> tuple[NDArray[np.int64] | None, list[Values]]:
    groups: NDArray[np.int64] | None = None
    known: list[Values] = [()]
    for name in names:
        numbers, values = keys.SAMPLE_KEYS[name].read(samples.card)
        distinct: dict[Values, int] = {}
        own = np.array([distinct.setdefault(v, len(distinct)) for v in values], np.int64)[
            numbers[samples.rows]
        ]
        values, size = list(distinct), max(len(distinct), 1)
        used, groups = np.unique(
            own if groups is None else groups * size + own, return_inverse=True
        )
        known = [known[pair // size] + values[pair % size] for pair in used.tolist()]
    return groups, known
