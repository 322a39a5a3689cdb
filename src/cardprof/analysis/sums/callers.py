"""Sums over the frames that stacks pass through, and not only those that they end in."""

import numpy as np

from cardprof.analysis.select.samples import Array, Samples


def by_location(samples: Samples, label_of_location: Array) -> tuple[Array, Array]:
    """Returns, for each location, the count and the weight of the stacks that pass through it.

    Of a stack's frames that share a label only the innermost counts, so the sums of a label's
    locations add up to its total even in a recursion. Locations whose label is negative get none.
    """
    index, width = samples.card.index, int(label_of_location.max(initial=0)) + 1
    nodes, places = np.unique(samples.column("node"), return_inverse=True)
    stacks = np.arange(len(nodes))
    found = [np.empty((2, 0), np.int64)]  # Stacks and locations, the inner ones first.
    while len(stacks := stacks[nodes[stacks] > 0]):
        locations = index.nodes["label"][nodes[stacks]]
        found.append(np.stack([stacks, locations])[:, label_of_location[locations] >= 0])
        nodes[stacks] = index.nodes["parent"][nodes[stacks]]
    stacks, locations = np.concatenate(found, axis=1)
    _, innermost = np.unique(stacks * width + label_of_location[locations], return_index=True)
    counts, weights = (
        np.bincount(
            locations[innermost],
            np.bincount(places, samples.column(name))[stacks[innermost]],
            len(index.locations),
        )
        for name in ("count", "period")
    )
    return counts, weights
