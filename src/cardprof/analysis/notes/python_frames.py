"""Notes on the stacks that lack Python frames. Their samples still have names."""

from collections.abc import Iterator

from cardprof.analysis.profile.gaps import gaps
from cardprof.analysis.select.selection import Selected
from cardprof.analysis.table import percent
from cardprof.results.python.codes import UNKNOWN_FRAMES


def missing_python_frames(selected: Selected, least_share: float = 0.01) -> Iterator[str]:
    """Yields a note for each reason that at least this share of the stacks have."""
    reasons = (why for samples in selected.cards for why in samples.card.names.explanations)
    if any(why.module == UNKNOWN_FRAMES for why in reasons):
        for why, gap in gaps(selected).items():
            if why.module == UNKNOWN_FRAMES and gap.share >= least_share:
                share = percent(gap.share)
                yield f"{share} of the stacks have {UNKNOWN_FRAMES} ({why.reason}); {why.fix}."
