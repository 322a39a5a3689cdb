"""`cardprof merge`: joins the results of machines that share no disk."""

import sys
from pathlib import Path

import click

from cardprof.analysis.notes.jobs import job_notes
from cardprof.analysis.notes.wording import quoted_path
from cardprof.cli import options, tables
from cardprof.cli.render import printing
from cardprof.cli.render.progress import Progress
from cardprof.common.text import counted
from cardprof.host.home import Home
from cardprof.results.merging import merge


@click.command("merge")
@click.argument("paths", metavar="RESULT...", nargs=-1, required=True, type=options.PATH)
@click.option(
    "-o",
    "--output",
    type=options.PATH,
    required=True,
    metavar="DIR",
    help="Write the joined result to this new folder.",
)
@options.quiet
def command(paths: tuple[Path, ...], output: Path, quiet: bool) -> None:
    """Join results or archives into one, such as those of a job's nodes."""
    with Progress(quiet) as progress:
        merge(paths, output, Home.of_user().cache, progress)
        with tables.opened(output, progress) as result:
            cards = counted(len(result.cards), "card")
            notes = [f"{quoted_path(result)} has {cards}.", *job_notes(result, says_exact=True)]
    printing.print_notes(notes, sys.stderr)
