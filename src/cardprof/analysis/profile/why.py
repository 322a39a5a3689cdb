"""For each share without a name: the reason, the files tried, and the fix."""

from cardprof.analysis.notes.names import rejection_notes
from cardprof.analysis.notes.wording import quoted_path
from cardprof.analysis.profile.unnamed import unnamed
from cardprof.analysis.select.selection import Selection, select
from cardprof.analysis.table import Column, Row, Table, Unit
from cardprof.results.result import Result

_COLUMNS = [
    Column("share", "Share", Unit.SHARE),
    Column("samples", "Samples", Unit.COUNT),
    Column("module", "Module"),
    Column("reason", "Reason"),
]


def why(result: Result, selection: Selection) -> Table:
    selected = select(result, selection)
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
        for explanation, (samples, share) in unnamed(selected).items()
    ]
    shown = {tried["path"] for row in rows for tried in row["tried"]}
    notes = selected.notes + rejection_notes(result, shown)
    if not rows:
        notes.append("Every sample has a name." if selected.count else "There are no samples.")
    return Table(_COLUMNS, rows, notes)
