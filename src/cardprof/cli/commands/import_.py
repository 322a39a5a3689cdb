"""`cardprof import`: makes a result from perf's own recording."""

import ctypes
import secrets
import sys
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import click

from cardprof.analysis.notes.recording import recording_notes
from cardprof.analysis.notes.wording import quoted_path
from cardprof.cli import options, tables
from cardprof.cli.render import printing
from cardprof.cli.render.progress import Progress
from cardprof.common.errors import CardprofError
from cardprof.common.text import counted
from cardprof.formats.perf_data.container import HEADER_FILE
from cardprof.formats.perf_data.importer import Importer
from cardprof.host.home import Home
from cardprof.host.settings import Settings
from cardprof.results.folder import FORMAT, CardEntry, Manifest, ResultFolder

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def _reuse_freed_memory() -> None:
    """Has malloc keep the buffers of one chunk for the next, since new pages are slow to get."""
    libc = ctypes.CDLL(None)
    with suppress(AttributeError):  # Only glibc has it.
        libc.mallopt(_M_MMAP_THRESHOLD, 4 << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, 32 << 20)


@click.command("import")
@click.argument("source", metavar="PERF_DATA", type=options.PATH)
@click.option(
    "-o",
    "--output",
    type=options.PATH,
    required=True,
    metavar="DIR",
    help="Write the result to this new folder.",
)
@options.search
@options.quiet
def command(
    source: Path, output: Path, quiet: bool, search_dirs: tuple[str, ...], config: Path | None
) -> None:
    """Make a result from a perf.data file.

    PERF_DATA may also be the folder that `perf record --threads` writes. If it is -, the output of
    `perf record -o -` is read from standard input.
    """
    _reuse_freed_memory()
    search = options.from_flags(search_dirs).then(Settings.read(Home.of_user(), config).search)
    if source.is_dir():
        if not (source / HEADER_FILE).is_file():
            raise CardprofError(
                f"{source} is a folder, but not one that `perf record --threads` wrote; give the "
                "path of a perf.data file"
            )
        source /= HEADER_FILE
    file: BinaryIO = sys.stdin.buffer if str(source) == "-" else source.open("rb")
    with file, Progress(quiet) as progress:
        importer = Importer(file, str(source))
        folder = ResultFolder(
            output, Manifest(FORMAT, f"import-{secrets.token_hex(6)}", [], search=search)
        )
        with ResultFolder.claimed(output):
            importer.write(folder.raw(0), progress)
            folder.manifest.cards.append(CardEntry(importer.hostname or "imported"))
            folder.save()
    with progress, tables.opened(output, progress) as result:
        total = counted(result.cards[0].index.summary.samples, "sample")
        notes = recording_notes(result)
    printing.print_notes(
        [*notes, f"Imported {total}. See `cardprof report {quoted_path(result)}`."],
        sys.stderr,
    )
