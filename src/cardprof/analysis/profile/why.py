"""For each share without a name: the reason, the files tried, and the fix."""

from cardprof.analysis.notes.names import rejection_notes
from cardprof.analysis.notes.python_frames import missing_python_frames
from cardprof.analysis.notes.samples import noun_of
from cardprof.analysis.notes.wording import quoted_path
from cardprof.analysis.profile.gaps import gaps
from cardprof.analysis.profile.unnamed import unnamed
from cardprof.analysis.select.selection import Selection, select
from cardprof.analysis.table import Column, Row, Table, Unit
from cardprof.results.result import Result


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
        notes += missing_python_frames(selected, least_share=0)
    columns = [
        Column("share", "Share", Unit.SHARE),
        Column("samples", f"{noun.capitalize()}s", Unit.COUNT),
        Column("module", "Module"),
        Column("reason", "Reason"),
    ]
    return Table(columns, rows, notes)
