"""cardprof info"""

from pathlib import Path
from typing import Any

import click

from cardprof.analysis.profile.info import info
from cardprof.cli import tables
from cardprof.cli.render import printing


@click.command("info")
@tables.table_options
def command(path: Path, form: str, top: int | None, **filters: Any) -> None:
    """Show what was recorded, and what was lost."""
    with tables.opened(path) as result:
        table = info(result, tables.selection_of(filters))
    printing.show(table, form, top)
