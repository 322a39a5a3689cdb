"""`cardprof export`: writes a result in one of the export formats, or as an HTML report."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from cardprof.analysis.notes.recording import recording_notes
from cardprof.cli import options, tables
from cardprof.cli.render import printing
from cardprof.cli.render.progress import Progress
from cardprof.common.errors import CardprofError
from cardprof.formats import exports, output
from cardprof.queries.filters import FILTERS, INLINE, selection_of

_ARCHIVE, _HTML = "archive", "html"
_WITH_FULL_NAMES = (_ARCHIVE, _HTML, "parquet")


@click.command("export")
@options.result
@click.option(
    "--format",
    "form",
    type=click.Choice(sorted([*exports.names(), _HTML]), case_sensitive=False),
    required=True,
    help="Write the result in this format.",
)
@click.option(
    "-o",
    "--output",
    "target",
    type=options.PATH,
    required=True,
    metavar="PATH",
    help="Write to this file, or to standard output if it is -. For parquet, give a folder, "
    "which several sessions may share.",
)
@click.option(
    "--short-names",
    is_flag=True,
    help="Give C++ functions and kernels the short names of the text tables. This is for folded, "
    "perfetto, pprof and speedscope.",
)
@click.option(
    "--with-buffers",
    is_flag=True,
    help="Put the launch that `record --save-launch` kept into an archive, with its data.",
)
@options.quiet
def command(
    path: Path,
    form: str,
    target: Path,
    short_names: bool,
    with_buffers: bool,
    quiet: bool,
    **filters: Any,
) -> None:
    """Write a result for another tool, or for another machine."""
    selection = replace(selection_of(filters), short_names=short_names)
    if short_names and form in _WITH_FULL_NAMES:
        raise click.UsageError(f"{form} always has full names; leave out --short-names")
    if with_buffers and form != _ARCHIVE:
        raise click.UsageError("--with-buffers is for --format archive")
    if form == _ARCHIVE and (selection.is_partial or selection.event):
        raise click.UsageError("an archive holds the whole result, so it takes no filters")
    if target.resolve().is_relative_to(path.resolve()):
        raise click.UsageError(f"{target} would become part of the result; choose another -o")
    if target == output.STANDARD_OUTPUT and form != "folded" and sys.stdout.isatty():
        raise click.UsageError(f"{form} output cannot be read in a terminal; give -o a file")
    with Progress(quiet) as progress, tables.opened(path, progress) as result:
        progress(f"writing {target}")
        if target == output.STANDARD_OUTPUT and sys.stdout.isatty():
            progress.hide()  # It would be drawn among the output's lines.
        failures = []
        if form == _HTML:
            from cardprof.web import report  # `formats` may not import the viewer's page.

            failures = report.write(result, selection, target)
            notes = ["The report has source lines of the hottest functions."]
        elif with_buffers:
            from cardprof.formats.exports import archive

            notes = archive.write(result, selection, target, with_buffers)
        else:
            notes = exports.writer(form)(result, selection, target)
        notes = list(dict.fromkeys(recording_notes(result) + notes))
    printing.print_notes(notes, sys.stderr)
    if failures:
        raise CardprofError(f"{target} was written, but {'; '.join(failures)}")


command.params += tables.flags(INLINE | FILTERS)
