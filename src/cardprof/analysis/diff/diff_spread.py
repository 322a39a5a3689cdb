"""How much measured times, such as those of launches, vary by themselves."""

from collections.abc import Iterator, Sequence

import numpy as np

from cardprof.analysis.select import keys
from cardprof.analysis.select.samples import Array, Samples, code_keys, grouped, sample_keys
from cardprof.analysis.table import Row

# One time alone shows no spread, and a few may agree by luck. So each stack is taken to have one
# more, which is off by this part of their mean.
_ASSUMED_DEVIATION = 0.25


def _variance_of_rows(samples: Samples) -> Array:
    """Returns each row's part of the variance of a sum, judged by the rows with the same stack."""
    weights = samples.column("period").astype(np.float64)
    stacks, sizes = (
        np.unique(samples.column("node"), return_inverse=True)[1],
        samples.column("count"),
    )
    counts = np.bincount(stacks, sizes)
    means, counts = (np.bincount(stacks, weights) / counts)[stacks], counts[stacks]
    deviations = sizes * np.square(weights / sizes - means)
    if "squares" in samples.card.index.columns:  # A row is a sum, whose parts differ too.
        deviations += np.maximum(samples.column("squares") - np.square(weights) / sizes, 0)
    seen = deviations * counts / np.maximum(counts - 1, 1)
    return np.asarray(seen + sizes * np.square(_ASSUMED_DEVIATION * means) / counts)


def variances(
    samples: Samples, group_by: Sequence[str], inline: bool
) -> Iterator[tuple[Row, float]]:
    """Yields the cells of these keys, and the variance of the time that they have."""
    card = samples.card
    reads = [key.read(card) for key in sample_keys(group_by)]
    labels = keys.label(card, code_keys(group_by), inline)
    by_key = [(numbers[samples.rows], values) for numbers, values in reads]
    of_rows = _variance_of_rows(samples)
    by_key.append((labels.innermost[samples.column("location")], [v or () for v in labels.values]))
    groups, group_values = grouped(len(of_rows), by_key)
    columns = keys.columns_of(sorted(group_by, key=lambda key: key in keys.CODE_KEYS))
    for values, variance in zip(group_values, np.bincount(groups, of_rows).tolist(), strict=True):
        if len(values) == len(columns):  # Otherwise its only frame is the mark of a cut.
            yield {c.key: value for c, value in zip(columns, values, strict=True)}, variance
