"""`cardprof sweep`: turns its flags into settings, runs the sweep, and prints its table."""

import signal
import sys
from pathlib import Path
from typing import Any

import click

from cardprof.cli import options
from cardprof.cli.render import printing
from cardprof.cli.render.terminal import Terminal
from cardprof.common.errors import CardprofError, UsageError
from cardprof.formats.text_table import DEFAULT_ROWS
from cardprof.recording.request import Request
from cardprof.recording.trial_stage import TrialStage
from cardprof.workbench import jobs
from cardprof.workbench import settings as workbench_settings
from cardprof.workbench.settings import Settings
from cardprof.workbench.sweep import Sweeping

_SECONDS = click.FloatRange(0, 10**9, min_open=True)


@click.command("sweep")
@click.argument(
    "operands", metavar="(FILE... | RESULT) KERNEL[,KERNEL...] | SETTINGS.yaml", nargs=-1
)
@click.option(
    "--arg",
    "arguments",
    multiple=True,
    metavar="NAME=VALUE",
    help="Give an argument: scalars to try as in n=100,200, a buffer as in in=float[4096], or "
    "FILE.npy. A buffer is random, unless :zeros, :range or a number follows it. A .cu file's "
    "arguments go in order, with their types, as in n=int:100.",
)
@click.option(
    "--global",
    "global_sizes",
    multiple=True,
    metavar="SIZES",
    help="Try these numbers of work-items or threads, such as 4096 or NxN/2.",
)
@click.option(
    "--local",
    "local_sizes",
    multiple=True,
    metavar="SIZES",
    help="Try these sizes of a work-group or block, such as 8x8,16x16. The default is auto.",
)
@click.option(
    "-D",
    "--define",
    "defines",
    multiple=True,
    metavar="NAME=A,B",
    help="Build with each of these values of a macro. Sizes and arguments may use it.",
)
@options.building
@click.option(
    "--only",
    "conditions",
    multiple=True,
    metavar="FORMULA",
    help="Try only the combinations that meet this condition, such as 'TILE*ROWS<=256'.",
)
@click.option(
    "--shared", metavar="BYTES", help="Give a .cu file's kernel this much dynamic shared memory."
)
@click.option(
    "--expect",
    "expected",
    multiple=True,
    metavar="NAME=FILE.npy",
    help="Check this buffer against a file, instead of all buffers against the first trial's.",
)
@click.option(
    "--tolerance",
    type=click.FloatRange(0, 10**9),
    metavar="FRACTION",
    help="Let floats be off by this fraction. The default is 1e-4 for float, 1e-9 for double and "
    "1e-2 for half.",
)
@click.option(
    "--source",
    type=options.PATH,
    metavar="FILE",
    help="Put this file in place of the source of a RESULT's saved launch.",
)
@click.option(
    "--copy-source",
    type=options.PATH,
    metavar="FILE",
    help="Write the source of a RESULT's saved launch to this new file, and run nothing.",
)
@click.option(
    "--precision",
    type=click.FloatRange(0, 100, min_open=True),
    metavar="PERCENT",
    help="Repeat a trial until its median is known this well, for at most a second. The default "
    "is 2.",
)
@click.option(
    "--budget",
    "budget_s",
    type=_SECONDS,
    metavar="SECONDS",
    help="Take the trials in a seeded random order, and stop after about this long.",
)
@click.option(
    "--timeout",
    "timeout_s",
    type=_SECONDS,
    metavar="SECONDS",
    help="Fail a trial whose launch takes longer than this. The default is 20.",
)
@click.option(
    "--device",
    metavar="TEXT",
    help="Use the device that has this text in its own or its platform's name. The default is the "
    "first GPU, or else the first device.",
)
@click.option("--card", metavar="NAME|ssh://HOST", help="Run on this card instead of this machine.")
@click.option(
    "-o",
    "--output",
    type=options.PATH,
    metavar="RESULT",
    help="Profile each trial too, and keep all in this folder. If it holds the same sweep, go on "
    "from where that stopped.",
)
@click.option(
    "--analysis",
    metavar="NAME|FILE",
    help="With -o, profile the trials with this analysis of `record`, such as gpu-kernels.",
)
@click.option("--jit-lines", is_flag=True, help="With -o, ask for source lines as `record` does.")
@click.option(
    "--top",
    type=click.IntRange(0),
    metavar="N",
    help="Show only the first N rows, or all of them if N is 0. Text stops after 30 by default.",
)
@options.together(options.quiet, options.form, options.daemon)
def command(
    operands: tuple[str, ...],
    copy_source: Path | None,
    card: str | None,
    output: Path | None,
    analysis: str | None,
    jit_lines: bool,
    top: int | None,
    quiet: bool,
    form: str,
    address: str | None,
    credentials: Path | None,
    **flags: Any,
) -> int:
    """Run a kernel from its file with each combination of values, and rank them.

    FILE is OpenCL (.cl or SPIR-V) or CUDA (.cu). A RESULT gives the launch that `record
    --save-launch` kept. The exit status is 0 if any trial is ok.
    """
    if (analysis or jit_lines) and not output:
        raise UsageError(
            "--analysis and --jit-lines are for profiling the trials, so add -o RESULT"
        )
    request = Request(
        command=("sweep",),
        cards=(card,) if card else (),
        analyses=(analysis,) if analysis else (),
        jit_lines=jit_lines,
        daemon_address=address,
        credentials=credentials,
    )
    settings = _settings(operands, flags)
    if copy_source:
        jobs.copy_source(settings, copy_source)
        return 0
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)
    with Terminal(quiet, session_runs=False) as terminal:
        stage, typed = TrialStage(request, terminal), ["cardprof", *sys.argv[1:]]
        sweeping = Sweeping(settings, stage, output, typed, terminal.progress)
        table = sweeping.run()
    if top := DEFAULT_ROWS if top is None and form == "text" else top:
        table.rows, table.rows_left_out = table.rows[:top], len(table.rows[top:])
    printing.show(table, form)
    if sweeping.was_interrupted:
        return 128 + signal.SIGINT
    if table.failures:
        raise CardprofError("; ".join(table.failures))
    return 0


def _settings(operands: tuple[str, ...], flags: dict[str, Any]) -> Settings:
    if any(value != value for value in flags.values()):
        raise UsageError("nan is not a number that a flag can take")
    if operands and operands[0].lower().endswith(workbench_settings.SUFFIXES):
        in_file = workbench_settings.read(Path(operands[0]))
        return in_file.overridden(Settings(kernels=operands[1:], **flags))
    return Settings(files=tuple(map(Path, operands[:-1])), kernels=operands[-1:], **flags)
