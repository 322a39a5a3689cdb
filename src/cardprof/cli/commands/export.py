"""cardprof export"""

import sys
from pathlib import Path
from typing import Any

import click

from cardprof.analysis.notes import sentences
from cardprof.analysis.select.selection import Selection
from cardprof.cli import options, tables
from cardprof.cli.render import printing
from cardprof.formats import exports, output
from cardprof.results.result import Result

_ARCHIVE, _HTML = "archive", "html"


def _html(result: Result, selection: Selection, target: Path) -> list[str]:
    """It is the viewer's page, which `formats` lies beneath."""
    from cardprof.web import report

    report.write(result, selection, target)
    return [*sentences.on_losses(result), "The report has source lines of the hottest functions."]


@click.command("export")
@options.result
@click.option(
    "--format",
    "form",
    type=click.Choice(sorted([*exports.names(), _HTML]), case_sensitive=False),
    required=True,
    help="What to write.",
)
@click.option(
    "-o",
    "--output",
    "target",
    type=options.PATH,
    required=True,
    metavar="PATH",
    help="The file, or - for standard output. For parquet, a folder that sessions share.",
)
@tables.inline
@tables.filters
def command(path: Path, form: str, target: Path, **filters: Any) -> None:
    """Write a result for another tool, or for another machine."""
    selection = tables.selection_of(filters)
    if form == _ARCHIVE and (selection.is_partial or selection.event):
        raise click.UsageError("an archive holds the whole result, so it takes no filters")
    if target.resolve().is_relative_to(path.resolve()):
        raise click.UsageError(f"{target} would become part of the result; choose another -o")
    if target == output.STANDARD_OUTPUT and form != "folded" and sys.stdout.isatty():
        raise click.UsageError(f"{form} is not for a terminal; give -o a file")
    with tables.opened(path) as result:
        result.progress(f"writing {target}")
        notes = (_html if form == _HTML else exports.writer(form))(result, selection, target)
    printing.print_notes(notes, sys.stderr)
