"""Sums the samples that have no name, by their reason."""

from collections import defaultdict

import numpy as np

from cardprof.analysis.select.selection import Selected
from cardprof.analysis.sums.sums import by_function
from cardprof.symbols.model import Explanation


def unnamed(selected: Selected) -> dict[Explanation, tuple[int, float]]:
    """Returns the samples and the share of each reason, the largest first."""
    sums: dict[Explanation, tuple[int, float]] = defaultdict(lambda: (0, 0))
    for samples in selected.cards:
        names = samples.card.names
        if not names.explanations:
            continue
        summed = by_function(samples)
        if unnamed not in (remembered := samples.card.remembered):
            remembered[unnamed] = np.array([f.explanation + 1 for f in names.functions], np.int32)
        numbers = remembered[unnamed][summed.labels]
        counts, weights = (np.bincount(numbers, a)[1:] for a in (summed.counts, summed.weights))
        for why, count, weight in zip(
            names.explanations, counts.tolist(), weights.tolist(), strict=False
        ):
            if count:
                sums[why] = sums[why][0] + int(count), sums[why][1] + weight / selected.weight
    return dict(sorted(sums.items(), key=lambda item: -item[1][1]))
