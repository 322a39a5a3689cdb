"""cardprof why"""

import sys
from pathlib import Path
from typing import Any

import click

from cardprof.analysis.profile.why import why
from cardprof.analysis.table import percent
from cardprof.cli import tables
from cardprof.cli.render import printing
from cardprof.common.text import counted


@click.command("why")
@tables.table_options
def command(path: Path, form: str, top: int | None, **filters: Any) -> None:
    """Say why samples have no name, and what would give them one."""
    with tables.opened(path) as result:
        table = why(result, tables.selection_of(filters))
    if form != "text":
        printing.show(table, form, top)
        return
    lines = []
    for row in table.rows[: top or None]:
        lines.append(
            f"{percent(row['share'])} ({counted(row['samples'], 'sample')}) in {row['module']}"
        )
        lines.append(f"  reason  {row['reason']}")
        lines += [f"  tried   {tried['path']}: {tried['verdict']}" for tried in row["tried"]]
        lines += [f"  fix     {row['fix']}", ""]
    printing.print_notes(lines + table.notes, sys.stdout)
