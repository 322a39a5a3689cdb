"""Sums the samples that have no name, by their reason."""

from collections import defaultdict

import numpy as np

from cardprof.analysis.selection import Selected
from cardprof.symbols.model import Explanation


def unnamed(selected: Selected) -> dict[Explanation, tuple[int, float]]:
    """The samples and the share of each, largest first."""
    sums: dict[Explanation, tuple[int, float]] = defaultdict(lambda: (0, 0))
    for samples in selected.cards:
        names, index = samples.card.names, samples.card.index
        if not names.explanations:
            continue
        of_function = np.array([function.explanation + 1 for function in names.functions], np.int32)
        numbers = of_function[names.function_of_location][
            index.nodes["label"][samples.column("node")]
        ]
        counts, weights = (
            np.bincount(numbers)[1:],
            np.bincount(numbers, samples.column("period"))[1:],
        )
        for why, count, weight in zip(
            names.explanations, counts.tolist(), weights.tolist(), strict=False
        ):
            if count:
                sums[why] = sums[why][0] + count, sums[why][1] + weight / selected.weight
    return dict(sorted(sums.items(), key=lambda item: -item[1][1]))
