"""For each share without a name: the reason, the files tried, and the fix."""

from cardprof.analysis.notes.names import rejection_notes
from cardprof.analysis.notes.samples import noun_of
from cardprof.analysis.notes.wording import quoted_path
from cardprof.analysis.profile.gaps import gaps
from cardprof.analysis.profile.unnamed import unnamed
from cardprof.analysis.select.selection import Selected, Selection, select
from cardprof.analysis.table import Column, Row, Table, Unit, percent
from cardprof.results.python.codes import UNKNOWN_FRAMES
from cardprof.results.result import Result


def _missing_python_frames(selected: Selected) -> list[str]:
    """Returns a note for each reason why stacks lack Python frames. Their samples have names."""
    reasons = (why for samples in selected.cards for why in samples.card.names.explanations)
    if not any(why.module == UNKNOWN_FRAMES for why in reasons):
        return []
    return [
        f"{percent(gap.share)} of the stacks have {UNKNOWN_FRAMES} ({why.reason}); {why.fix}."
        for why, gap in gaps(selected).items()
        if why.module == UNKNOWN_FRAMES
    ]


def why(result: Result, selection: Selection) -> Table:
    selected = select(result, selection)
    if selected.derived:
        reasons = {why: (gap.rows, gap.share) for why, gap in gaps(selected).items()}
    else:
        reasons = unnamed(selected)
    rows: list[Row] = [
        {
            "module": explanation.module,
            "samples": samples,
            "share": share,
            "reason": explanation.reason,
            "fix": explanation.fix.replace("resolve RESULT", f"resolve {quoted_path(result)}"),
            "tried": [
                {"path": tried.path, "verdict": tried.verdict} for tried in explanation.tried
            ],
        }
        for explanation, (samples, share) in reasons.items()
    ]
    shown = {tried["path"] for row in rows for tried in row["tried"]}
    notes = selected.notes + rejection_notes(result, shown)
    noun = noun_of(selected)
    if not selected.count:
        notes.append(f"There are no {noun}s.")
    elif not rows:
        notes.append(f"Every {'frame' if selected.derived else 'sample'} has a name.")
    elif selected.derived:
        notes.append("A share is that of the stacks with any such frame, so shares may overlap.")
    if not selected.derived:
        notes += _missing_python_frames(selected)
    columns = [
        Column("share", "Share", Unit.SHARE),
        Column("samples", f"{noun.capitalize()}s", Unit.COUNT),
        Column("module", "Module"),
        Column("reason", "Reason"),
    ]
    return Table(columns, rows, notes)
