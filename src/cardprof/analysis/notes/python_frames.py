"""Notes on the stacks that lack Python frames. Their samples still have names."""

from collections.abc import Iterator

import numpy as np

from cardprof.analysis.profile.gaps import gaps
from cardprof.analysis.select.samples import Samples
from cardprof.analysis.select.selection import Selected
from cardprof.analysis.sums import callers
from cardprof.analysis.table import percent
from cardprof.results.python.codes import UNKNOWN_FRAMES
from cardprof.symbols.model import Kind

_EVALUATOR = "_PyEval_EvalFrameDefault"


def missing_python_frames(selected: Selected, least_share: float = 0.01) -> Iterator[str]:
    """Yields a note for each reason that at least this share of the stacks have."""
    reasons = (why for samples in selected.cards for why in samples.card.names.explanations)
    if any(why.module == UNKNOWN_FRAMES for why in reasons):
        for why, gap in gaps(selected).items():
            if why.module == UNKNOWN_FRAMES and gap.share >= least_share:
                share = percent(gap.share)
                yield f"{share} of the stacks have {UNKNOWN_FRAMES} ({why.reason}); {why.fix}."
    if (unread := sum(map(_unread_weight, selected.cards))) > least_share * selected.weight:
        yield (
            f"{percent(unread / selected.weight)} of the stacks have {_EVALUATOR} in place of "
            "their Python frames, so Python's functions lack that time. They are from the start of "
            "a process, before its frames could be read, or from a process that gives none."
        )


def _unread_weight(samples: Samples) -> float:
    """Returns the weight of the stacks that run Python's code without showing any, on a card
    where others do show it.
    """
    index, names = samples.card.index, samples.card.names
    evaluators = [n for n, function in enumerate(names.functions) if function.name == _EVALUATOR]
    scripts = [n for n, module in enumerate(index.modules) if module.kind == Kind.PYTHON]
    if not (evaluators and scripts):
        return 0
    marks = [n for n, function in enumerate(names.functions) if function.module == UNKNOWN_FRAMES]
    is_shown = np.isin(index.locations["module"], scripts)
    is_shown |= np.isin(names.function_of_location, marks)
    is_either = is_shown | np.isin(names.function_of_location, evaluators)
    either, shown = (
        float(callers.by_location(samples, np.where(chosen, 0, -1))[1].sum())
        for chosen in (is_either, is_shown)
    )
    return 0 if np.isclose(either, shown) else either - shown
