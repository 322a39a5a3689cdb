"""cardprof resolve"""

import os
from pathlib import Path

import click

from cardprof.analysis.profile.changes import Tally, changes
from cardprof.cli import options, tables
from cardprof.cli.render import printing
from cardprof.host.home import Home
from cardprof.host.settings import Settings


@click.command("resolve")
@options.result
@options.search
@click.option(
    "--reset-search-dirs", is_flag=True, help="Forget the directories that the result remembers."
)
@options.form
def command(
    path: Path,
    search_dirs: tuple[str, ...],
    config: Path | None,
    reset_search_dirs: bool,
    form: str,
) -> None:
    """Name a stored result again, with new search directories."""
    given, configured = (
        options.from_flags(search_dirs),
        Settings.read(Home.of_user(), config).search,
    )
    with tables.opened(path) as result:
        before, remembered = Tally.of(result), result.folder.manifest.search
        settings = given.then(configured)
        result.resolve(settings if reset_search_dirs else settings.then(remembered))
        table = changes(result, before)
    gone = [
        folder for folder in result.folder.manifest.search.dirs if not os.path.isdir(folder.path)
    ]
    table.notes[:0] = [f"{folder.path} is gone; --reset-search-dirs forgets it." for folder in gone]
    if result.folder.archive:
        table.notes.append(
            "The archive itself is unchanged, and these names are only in this machine's cache. "
            "To keep them, export it again."
        )
    printing.show(table, form)
