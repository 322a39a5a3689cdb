"""cardprof info"""

from pathlib import Path
from typing import Any

import click

from cardprof.analysis.info import info
from cardprof.cli import render, tables


@click.command("info")
@tables.table_options
def command(path: Path, form: str, top: int | None, **filters: Any) -> None:
    """Show what was recorded, and what was lost."""
    with tables.opened(path) as result:
        table = info(result, tables.selection_of(filters))
    render.show(table, form, top)
