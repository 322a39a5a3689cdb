"""`cardprof compile`: compiles a kernel's file for devices that need not be present."""

from typing import Any

import click

from cardprof.cli import options
from cardprof.cli.render import printing
from cardprof.cli.render.progress import Progress
from cardprof.common.errors import CardprofError
from cardprof.formats.short_table import shorten
from cardprof.workbench.compiling import Compilation


@click.command("compile")
@click.argument("path", metavar="FILE", type=options.PATH)
@click.option(
    "--target",
    "targets",
    multiple=True,
    required=True,
    metavar="VENDOR:CHIP",
    help="Compile for this chip, such as intel:dg2, amd:gfx90a or nvidia:sm_90, or with this "
    "machine's runtimes if it is opencl. Repeat the flag to compare several.",
)
@click.option("-D", "--define", "defines", multiple=True, metavar="NAME=VALUE", help="Set a macro.")
@options.building
@click.option(
    "--local",
    "local_size",
    metavar="SIZE",
    help="Give the occupancy for this size of block, where that is cardprof's to work out.",
)
@click.option(
    "-o",
    "--output",
    type=options.PATH,
    metavar="FILE",
    help="Keep the binary, for `annotate --binary`. With several targets, each file has its "
    "target in its name.",
)
@options.together(options.quiet, options.full_names, options.form)
def command(quiet: bool, full_names: bool, form: str, **flags: Any) -> None:
    """Show the registers, spills and size of each kernel in a file, for any chip.

    FILE ends in .cl or .cu, or is SPIR-V.
    """
    with Progress(quiet) as progress:
        table = Compilation(**flags).table(progress)
    if form == "text" and not full_names:
        shorten(table)
    if table.rows or not table.failures:
        printing.show(table, form)
    if table.failures:
        raise CardprofError("; ".join(table.failures))
