"""`cardprof query`: makes a result from a store's windows."""

import shlex
from pathlib import Path

import click

from cardprof.analysis.table import Column, Row, Table, Unit
from cardprof.cli import options
from cardprof.cli.render import printing
from cardprof.cli.render.progress import Progress
from cardprof.common.errors import UsageError
from cardprof.host import store_terms
from cardprof.host.home import Home
from cardprof.host.settings import Settings
from cardprof.results.folder import ResultFolder
from cardprof.store import engines, times

_COLUMNS = [
    Column("card", "Card"),
    Column("start", "From"),
    Column("end", "Until"),
    Column("windows", "Windows", Unit.COUNT),
    Column("samples", "Samples", Unit.COUNT),
    Column("lost", "Lost", Unit.COUNT),
    Column("gaps", "Gaps", Unit.COUNT),
]
_MOST_GAPS = 10


@click.command("query")
@click.argument("url", metavar="URL")
@click.option(
    "-o",
    "--output",
    type=options.PATH,
    required=True,
    metavar="DIR",
    help="Write the result to this new folder.",
)
@click.option(
    "--label",
    "labels",
    multiple=True,
    metavar="KEY=VALUE",
    help="Take only the windows that have this label. Repeat the flag for more keys, or for "
    "other values of one key.",
)
@click.option(
    "--card",
    "cards",
    multiple=True,
    metavar="NAME",
    help="Take only this card. It may be repeated.",
)
@click.option(
    "--since",
    metavar="TIME",
    help="Take only the windows from this time on. It is a date such as 2030-01-31T14:00, which "
    "is local unless it has a zone, or a time ago such as 90m, 2h or 7d.",
)
@click.option("--until", metavar="TIME", help="Take only the windows before this time.")
@click.option(
    "--engine",
    type=click.Choice(engines.NAMES, case_sensitive=False),
    default="duckdb",
    help="Add up the samples with this engine. The default is duckdb. spark uses the cluster that "
    "pyspark is configured for.",
)
@options.quiet
@options.form
def command(
    url: str,
    output: Path,
    labels: tuple[str, ...],
    cards: tuple[str, ...],
    since: str | None,
    until: str | None,
    engine: str,
    quiet: bool,
    form: str,
) -> None:
    """Make a result from a store's windows, and list those that are missing.

    URL is the folder or the s3://BUCKET/PREFIX that `record --store` or a daemon wrote to.
    """
    since_ms = 0 if since is None else times.parsed_ms("--since", since)
    until_ms = times.LATEST_MS if until is None else times.parsed_ms("--until", until)
    if since_ms >= until_ms:
        raise UsageError("--since must be before --until")
    pairs, home = store_terms.parsed_labels(labels), Home.of_user()
    ResultFolder.check_unused(output)
    store_terms.check_installed()
    from cardprof.store import as_result, query
    from cardprof.store.place import Place

    with Progress(quiet) as progress:
        asked = query.Query(pairs, since_ms, until_ms, cards, engine=engine)
        answer = query.ask(Place(url), asked, progress)
        as_result.write(answer, output, Settings.read(home).search, home.cache, progress)
    rows: list[Row] = [{"card": name} | card.as_row() for name, card in answer.cards.items()]
    notes = [f"On {name}, {gap}." for name, card in answer.cards.items() for gap in card.gaps]
    if len(notes) > _MOST_GAPS:
        notes[_MOST_GAPS:] = [f"--format json lists all {len(notes):,} gaps."]
    notes.append(f"For the top functions, run `cardprof report {shlex.quote(str(output))}`.")
    printing.show(Table(_COLUMNS, rows, notes), form)
