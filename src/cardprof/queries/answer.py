"""Answers a request."""

from dataclasses import replace

from cardprof.analysis.notes.recording import recording_notes
from cardprof.analysis.select import span_labels
from cardprof.analysis.table import Table
from cardprof.common.errors import UsageError
from cardprof.queries.request import (
    Comparison,
    FileRequest,
    FilteredRequest,
    Request,
    ResultRequest,
)
from cardprof.results.result import Result


def answer(result: Result | None, request: Request) -> Table:
    """Returns the table that `request` asks for, with all its notes.

    The notes about the recording and its losses are added here, so that no table can lack one that
    bears on it. Only a FileRequest goes without a result. The caller must report the table's
    `failures`.
    """
    if isinstance(request, FilteredRequest) and (refused := request.inapplicable_filters()):
        others = ", ".join(f"--{name}" for name in request.applicable_filters())
        raise UsageError(f"--{refused[0]} cannot narrow this table; use --time, {others}")
    if isinstance(request, FilteredRequest) and request.needs_no_times:
        is_so = span_labels.KINDS.keys().isdisjoint(getattr(request, "group_by", ()))
        request = replace(request, selection=replace(request.selection, needs_no_times=is_so))
    if isinstance(request, FileRequest):
        table = request.table()
    else:
        assert result and isinstance(request, ResultRequest)
        table = request.table(result)
        table.recording_notes = _recording_notes(result, request)
    about_figures = [note for note in table.notes if note not in table.recording_notes]
    table.notes = list(dict.fromkeys(about_figures)) + table.recording_notes
    if isinstance(request, FilteredRequest | FileRequest) and request.top:
        table.rows_left_out = max(len(table.rows) - request.top, 0)
        table.rows = table.rows[: request.top]
    return table


def _recording_notes(result: Result, request: ResultRequest) -> list[str]:
    if isinstance(request, Comparison):
        return [
            f"{name}: {note}"
            for name, side in {"Before": result, "After": request.after}.items()
            for note in recording_notes(side, request.subjects(side))
        ]
    return recording_notes(result, request.subjects(result))
