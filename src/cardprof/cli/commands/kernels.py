"""cardprof kernels"""

from pathlib import Path
from typing import Any

import click

from cardprof.analysis.gpu import paths
from cardprof.analysis.notes import sentences
from cardprof.analysis.trace import devices, kernels
from cardprof.cli import options, tables
from cardprof.cli.render import printing

_VIEWS = {
    "api": (kernels.api, "Show the time in each API call instead."),
    "transfers": (kernels.transfers, "Show copies, fills and maps instead."),
    "instances": (kernels.instances, "List each launch, and mark the outliers."),
    "devices": (devices.devices, "Split each device's time by purpose."),
    "bandwidth": (paths.paths, "Show a GPU's memory and PCIe bandwidth against the peak."),
    "builds": (devices.builds, "List each build, with its options, log and files."),
}


@click.command("kernels")
@options.together(
    *(click.option(f"--{name}", is_flag=True, help=text) for name, (_, text) in _VIEWS.items())
)
@tables.table_options
def command(path: Path, form: str, top: int | None, **arguments: Any) -> None:
    """Show how long kernels, transfers and API calls took."""
    chosen = [name for name in _VIEWS if arguments[name]]
    if len(chosen) > 1:
        raise click.UsageError(f"give --{chosen[0]} or --{chosen[1]}, not both")
    view = _VIEWS[chosen[0]][0] if chosen else kernels.kernels
    with tables.opened(path) as result:
        table = view(result, tables.selection_of(arguments))
        table.notes += sentences.on_recording(result) + sentences.on_losses(result)
    printing.show(
        table, form, printing.DEFAULT_TEXT_ROWS if top is None and form == "text" else top
    )
