"""The summary that `record` prints on standard error when a session has ended."""

import logging
import sys
from pathlib import Path

from cardprof.analysis.notes.recording import recording_notes
from cardprof.analysis.notes.wording import quoted_path
from cardprof.analysis.table import Table
from cardprof.cli.render import layouts, printing
from cardprof.cli.render.progress import Progress
from cardprof.formats import text_table
from cardprof.formats.short_table import shorten
from cardprof.host.home import Home
from cardprof.queries.advice import Advice
from cardprof.queries.answer import answer
from cardprof.queries.profile import Hotspots
from cardprof.queries.request import Request
from cardprof.queries.trace import Kernels
from cardprof.results.result import Result

log = logging.getLogger(__name__)

_ROWS, _FINDINGS = 10, 3


def summarise(path: Path, quiet: bool = False) -> None:
    """Prints the top kernels, functions and findings.

    A table that fails is reported and raises nothing, because the exit status is the program's.
    If `quiet`, no progress is shown.
    """
    with Progress(quiet) as progress, Result(path, Home.of_user().cache, progress) as result:
        launches = _table(result, Kernels(top=_ROWS), "kernels")
        functions = _table(result, Hotspots(top=_ROWS, totals=False), "functions")
        progress.clear()
        print(file=sys.stderr)
        if launches.rows or launches.failures:
            _print_kernels(launches)
        rows = [row for row in functions.rows if row["samples"]]
        printing.print_table(functions.columns, rows, sys.stderr)
        notes = text_table.in_paragraphs(
            [*_notes(functions), f"For more, run `cardprof report {quoted_path(result)}`."],
            recording_notes(result),
        )
        printing.print_notes(notes, sys.stderr, after_rows=bool(rows))
        # The advice comes last, so that the rest never waits for it.
        advice = _table(result, Advice(top=_FINDINGS, quick=True), "advice")
    _print_advice(result, advice)


def _table(result: Result, request: Request, subject: str) -> Table:
    """Returns the request's table, or an empty one that says how it failed."""
    try:
        result.progress(f"making the table of {subject}")
        table = answer(result, request)
        shorten(table, result)
        return table
    except Exception as error:
        log.debug("the table of %s failed", subject, exc_info=True)
        failure = f"the table of {subject} failed with {type(error).__name__}: {error}"
        return Table([], [], failures=[failure])


def _notes(table: Table) -> list[str]:
    """Returns a table's notes and failures, without the notes about the whole recording."""
    notes = [note for note in table.notes if note not in table.recording_notes]
    return notes + [f"cardprof: {failure}" for failure in table.failures]


def _print_kernels(table: Table) -> None:
    printing.print_table(table.columns, table.rows, sys.stderr)
    notes = [*_notes(table), ""]
    if table.rows_left_out:
        notes.insert(0, f"`cardprof kernels` shows {table.rows_left_out:,} more.")
    printing.print_notes(notes, sys.stderr, after_rows=bool(table.rows))


def _print_advice(result: Result, table: Table) -> None:
    notes = _notes(table)
    if table.rows:
        print(file=sys.stderr)
        layouts.print_findings(table.rows, len(result.cards) > 1, sys.stderr)
        left = table.rows_left_out
        more = f"{left:,} more" if left else "this again, with any source lines"
        notes.append(f"`cardprof advise {quoted_path(result)}` shows {more}.")
    printing.print_notes(notes, sys.stderr, after_rows=bool(table.rows))
