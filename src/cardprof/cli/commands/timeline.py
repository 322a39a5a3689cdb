"""cardprof timeline"""

import math
from pathlib import Path
from typing import Any

import click

from cardprof.analysis.notes import sentences
from cardprof.analysis.timeline import tracks
from cardprof.cli import tables
from cardprof.cli.render import printing


@click.command("timeline")
@click.option(
    "--track",
    type=click.Choice(tracks.names(), case_sensitive=False),
    default="utilisation",
    help="What to show. Default: utilisation.",
)
@click.option(
    "--view", metavar="NAME", help="For utilisation: time (default), threads, concurrency or holes."
)
@click.option(
    "--step",
    type=click.FloatRange(1e-6, 1e9),
    metavar="SECONDS",
    help="The time that one row covers.",
)
@tables.table_options
def command(
    path: Path,
    track: str,
    view: str | None,
    step: float | None,
    form: str,
    top: int | None,
    **filters: Any,
) -> None:
    """Show what happened over time."""
    views = tracks.views(track)
    if (view := (view or next(iter(views))).lower()) not in views:
        raise click.UsageError(f"the {track} track has no view {view}; use {', '.join(views)}")
    if step and math.isnan(step):
        raise click.UsageError("--step takes a number of seconds")
    with tables.opened(path) as result:
        step_ns = round(step * 1e9) if step else None
        table = views[view](result, tables.selection_of(filters), step_ns)
        table.notes += sentences.on_recording(result) + sentences.on_losses(result)
    printing.show(table, form, top)
