"""What a derived event's stacks lack, anywhere among their frames.

For samples only the innermost frame's name matters. A launch's is always known, and what the user
asks about is its callers.
"""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from cardprof.analysis.select.samples import Array
from cardprof.analysis.select.selection import Selected
from cardprof.analysis.sums import callers
from cardprof.results.result import Card
from cardprof.symbols.model import CUT_STACK, Explanation, Kind

CUT = Explanation(
    CUT_STACK,
    "cut: the outer callers are unknown, because some code has no unwind table, runs on a stack of "
    "its own as a coroutine does, or is called too deeply",
    "compile the code of the outermost frame that is shown with -fasynchronous-unwind-tables, or "
    "have its JIT keep frame pointers",
)


class Gap(NamedTuple):
    """The stacks that have one reason."""

    rows: int
    share: float
    is_mark: bool  # Whole frames are missing, and not only a name.


def _reasons(card: Card) -> tuple[list[Explanation], Array]:
    """Returns the card's reasons, and each location's place among them or -1."""
    reasons = [*card.names.explanations, CUT]
    of_function = np.array(
        [len(reasons) - 1 if f.module == CUT_STACK else f.explanation for f in card.names.functions]
    )
    return reasons, of_function[card.names.function_of_location]


def gaps(selected: Selected) -> dict[Explanation, Gap]:
    """Returns the stacks of each reason, the largest share first. A stack may have several."""
    sums: dict[Explanation, Gap] = defaultdict(lambda: Gap(0, 0, False))
    for samples in selected.cards:
        reasons, numbers = _reasons(samples.card)
        marks = {CUT, *(m.why for m in samples.card.index.modules if m.kind == Kind.MARK)}
        counts, weights = (
            np.bincount(numbers + 1, amounts, len(reasons) + 1)[1:].tolist()
            for amounts in callers.by_location(samples, numbers)
        )
        for why, count, weight in zip(reasons, counts, weights, strict=True):
            if count:
                share = sums[why].share + weight / selected.weight
                sums[why] = Gap(sums[why].rows + int(count), share, why in marks)
    return dict(sorted(sums.items(), key=lambda item: -item[1].share))
