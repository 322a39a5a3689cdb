"""cardprof report"""

from pathlib import Path
from typing import Any

import click

from cardprof.analysis.notes import sentences
from cardprof.analysis.profile import trees
from cardprof.analysis.profile.hotspots import hotspots
from cardprof.analysis.select.keys import CODE_KEYS
from cardprof.cli import tables
from cardprof.cli.render import printing

_TEXT_MIN_SHARE = 0.5


@click.command("report")
@tables.group_by
@click.option("--top-down", is_flag=True, help="Show the call tree.")
@click.option("--callers", metavar="FUNCTION", help="Show who calls this function.")
@tables.inline
@click.option(
    "--sort",
    type=click.Choice(["self", "total"]),
    default="self",
    help="Which share orders the rows.",
)
@click.option(
    "--min-share",
    type=click.FloatRange(0, 100),
    metavar="PERCENT",
    help="Leave out smaller branches of a tree.",
)
@click.option(
    "--analysis",
    metavar="NAME|FILE",
    help="Work out this analysis's metrics, instead of the recorded one's.",
)
@tables.table_options
def command(
    path: Path,
    group_by: list[str],
    top_down: bool,
    callers: str | None,
    sort: str,
    min_share: float | None,
    analysis: str | None,
    form: str,
    top: int | None,
    **filters: Any,
) -> None:
    """Show where the time went."""
    if callers and (top_down or group_by != ["function"]):
        raise click.UsageError("--callers goes with neither --top-down nor --group-by")
    if analysis and (top_down or callers):
        raise click.UsageError("--analysis goes with neither --top-down nor --callers")
    if top_down and not CODE_KEYS.keys() & group_by:
        group_by.append("function")
    least = (_TEXT_MIN_SHARE * (form == "text") if min_share is None else min_share) / 100
    selection = tables.selection_of(filters)
    with tables.opened(path) as result:
        if callers:
            table = trees.callers(result, selection, callers, least)
        elif top_down:
            table = trees.top_down(result, selection, group_by, least)
        else:
            table = hotspots(result, selection, group_by, sort == "total", analysis)
            top = printing.DEFAULT_TEXT_ROWS if top is None and form == "text" else top
        table.notes[:0] = sentences.on_recording(result)
    printing.show(table, form, top)
