"""Sums the samples that have no name, by their reason."""

from collections import defaultdict

import numpy as np

from cardprof.analysis.selection import Selected
from cardprof.symbols.model import Explanation


def unnamed(selected: Selected) -> dict[Explanation, tuple[int, float]]:
    """The samples and the share of each, largest first."""
    sums: dict[Explanation, tuple[int, float]] = defaultdict(lambda: (0, 0))
    for samples in selected.cards:
        names = samples.card.names
        if not names.explanations:
            continue
        of_function = np.array([function.explanation + 1 for function in names.functions], np.int32)
        numbers = of_function[names.function_of_location][samples.column("location")]
        counts, weights = (
            np.bincount(numbers, samples.column("count"))[1:],
            np.bincount(numbers, samples.column("period"))[1:],
        )
        for why, count, weight in zip(
            names.explanations, counts.tolist(), weights.tolist(), strict=False
        ):
            if count:
                sums[why] = sums[why][0] + int(count), sums[why][1] + weight / selected.weight
    return dict(sorted(sums.items(), key=lambda item: -item[1][1]))
