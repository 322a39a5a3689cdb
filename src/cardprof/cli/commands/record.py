"""cardprof record"""

import itertools
import math
import os
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from cardprof.cli import options
from cardprof.cli.local_agent import LocalAgent


@dataclass
class Request:
    words: tuple[str, ...]
    output: Path | None
    cards: tuple[str, ...]
    analyses: tuple[str, ...]
    gpu_interval: float | None
    events: tuple[str, ...]
    counted: tuple[str, ...]
    frequency: int | None
    period: int | None
    sampler: str
    no_utilisation: bool
    waits: bool
    call_graph: str | None
    stack_bytes: int | None
    duration: float | None
    variables: tuple[str, ...]
    no_inject: bool
    jit_lines: bool
    start_paused: bool
    detach: bool
    quiet: bool
    pid: int | None
    everything: bool
    is_while: bool
    search_dirs: tuple[str, ...]
    config: Path | None
    address: str | None
    credentials: Path | None

    @property
    def launches(self) -> bool:
        return self.pid is None and not self.everything

    def mistake(self) -> str | None:
        mistakes = {
            "give --pid or --all, not both": self.pid is not None and self.everything,
            "--while needs --pid or --all, and then -- HOST_COMMAND": self.is_while
            and (self.launches or not self.words),
            "say what to record: -- COMMAND, --pid PID or --all": self.launches and not self.words,
            "to run a command beside --pid or --all, add --while": not self.launches
            and self.words
            and not self.is_while,
            "--env is for a program that cardprof launches": self.variables and not self.launches,
            "--start-paused needs a launched program, and the collector that --no-inject keeps "
            "out": self.start_paused and (self.no_inject or not self.launches),
            "--env takes NAME=VALUE": any("=" not in variable[1:] for variable in self.variables),
            "--detach needs --card, and a running daemon": self.detach and not self.cards,
            "--detach cannot wait for a --while command": self.detach and self.is_while,
            "--stack-bytes needs --call-graph dwarf": self.stack_bytes
            and self.call_graph != "dwarf",
            "give -F or -c, not both": self.frequency and self.period,
            "--waits explains utilisation, so it cannot go with --no-utilisation": self.waits
            and self.no_utilisation,
            "--duration takes a number of seconds": self.duration is not None
            and math.isnan(self.duration),
            "--gpu-interval takes a number of seconds": math.isnan(self.gpu_interval or 0),
        }
        return next((message for message, is_made in mistakes.items() if is_made), None)


def unused_name() -> Path:
    return next(p for n in itertools.count() if not os.path.lexists(p := Path(f"r{n:03}.cardprof")))


@click.command("record", context_settings={"allow_interspersed_args": False})
@click.option(
    "-o",
    "--output",
    type=options.PATH,
    metavar="DIR",
    help="The new result. Default: r000.cardprof, and so on.",
)
@click.option(
    "--card",
    "cards",
    multiple=True,
    metavar="NAME",
    help="Record there instead of on this machine.",
)
@click.option(
    "--analysis",
    "analyses",
    multiple=True,
    metavar="NAME|FILE",
    help="What to find out: hotspots (default), exploration, gpu-hotspots, gpu-counters, or a YAML "
    "file.",
)
@click.option(
    "--gpu-interval",
    type=click.FloatRange(1e-5, 1),
    metavar="SECONDS",
    help="The time between a GPU's samples or readings.",
)
@click.option(
    "-e",
    "--event",
    "events",
    multiple=True,
    metavar="EVENT",
    help="Sample these, in perf's spelling. Default: cycles, or cpu-clock without a PMU.",
)
@click.option(
    "--count", "counted", multiple=True, metavar="EVENT", help="Count these, and take no samples."
)
@click.option(
    "-c", "--period", type=click.IntRange(1, 2**63 - 1), metavar="N", help="Sample every Nth event."
)
@click.option(
    "--sampler",
    type=click.Choice(["direct", "python-perf"]),
    default="direct",
    help="python-perf is Linux's own bindings; it gives no call stacks.",
)
@click.option("--no-utilisation", is_flag=True, help="Do not record context switches.")
@click.option("--waits", is_flag=True, help="Record the stack in which each thread leaves its CPU.")
@click.option(
    "-F",
    "--frequency",
    type=click.IntRange(1, 10**6),
    metavar="HZ",
    help="Samples a second. Default: 997.",
)
@click.option(
    "--call-graph",
    type=click.Choice(["fp", "dwarf", "none"]),
    help="How to get call stacks. Default: fp.",
)
@click.option(
    "--stack-bytes",
    type=click.IntRange(8, 65528),
    metavar="N",
    help="How much stack each DWARF sample copies. Default: 8192.",
)
@click.option(
    "--duration",
    type=click.FloatRange(0, 10**9, min_open=True),
    metavar="SECONDS",
    help="Stop after this long.",
)
@click.option(
    "--env", "variables", multiple=True, metavar="NAME=VALUE", help="Set this for the program."
)
@click.option(
    "--no-inject", is_flag=True, help="Set no variables, and load nothing into the program."
)
@click.option(
    "--jit-lines",
    is_flag=True,
    help="Ask runtimes for source lines even where that changes the code that they generate.",
)
@click.option("--start-paused", is_flag=True, help="Keep nothing until ITT's __itt_resume.")
@click.option("-q", "--quiet", is_flag=True, help="Print no summary.")
@click.option("--detach", is_flag=True, help="Print the session's id, and leave it to the daemon.")
@click.option(
    "--pid", type=click.IntRange(1, 2**31 - 1), metavar="PID", help="Record a running process."
)
@click.option("--all", "everything", is_flag=True, help="Record every process.")
@click.option(
    "--while",
    "is_while",
    is_flag=True,
    help="Run COMMAND on the host, and record for as long as it runs.",
)
@options.search
@options.daemon
@click.argument("words", metavar="[-- COMMAND...]", nargs=-1, type=click.UNPROCESSED)
def command(**arguments: Any) -> int:
    """Sample a program, and print its hotspots."""
    request = Request(**arguments)
    if mistake := request.mistake():
        raise click.UsageError(mistake)
    with ExitStack() as stack:
        local = None
        if not request.cards:
            local = LocalAgent(
                Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="cardprof-")))
            )
            stack.callback(local.close)
        from cardprof.cli.recording import run  # Slow, so only now that the agent is starting too.

        return run(request, local)
