"""cardprof record"""

import sys
from typing import Any

import click

from cardprof.cli import options
from cardprof.cli.render.terminal import Terminal
from cardprof.common.launching.caller import Caller
from cardprof.recording.record import record
from cardprof.recording.request import CALL_GRAPHS, SAMPLERS, Request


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
    "gpu_interval_s",
    type=float,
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
@click.option("-c", "--period", type=int, metavar="N", help="Sample every Nth event.")
@click.option(
    "--sampler",
    type=click.Choice(SAMPLERS),
    default="direct",
    help="python-perf is Linux's own bindings; it gives no call stacks.",
)
@click.option("--no-utilisation", is_flag=True, help="Do not record context switches.")
@click.option("--waits", is_flag=True, help="Record the stack in which each thread leaves its CPU.")
@click.option(
    "-F",
    "--frequency",
    "frequency_hz",
    type=int,
    metavar="HZ",
    help="Samples a second. Default: 997.",
)
@click.option(
    "--call-graph",
    type=click.Choice(CALL_GRAPHS),
    help="How to get call stacks. Default: fp.",
)
@click.option(
    "--stack-bytes",
    type=int,
    metavar="N",
    help="How much stack each DWARF sample copies. Default: 8192.",
)
@click.option(
    "--duration",
    "duration_s",
    type=float,
    metavar="SECONDS",
    help="Stop after this long. A launched program gets SIGTERM, and is recorded to its end.",
)
@click.option(
    "--grace",
    "grace_s",
    type=float,
    metavar="SECONDS",
    help="How long a program may take to end after any stop but Ctrl-C, before it gets SIGKILL. "
    "Default: 120.",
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
@click.option("--pid", type=int, metavar="PID", help="Record a running process.")
@click.option("--all", "all_processes", is_flag=True, help="Record every process.")
@click.option(
    "--while",
    "is_host_command",
    is_flag=True,
    help="Run COMMAND on the host, and record for as long as it runs.",
)
@options.search
@options.daemon
@click.argument("command", metavar="[-- COMMAND...]", nargs=-1, type=click.UNPROCESSED)
def command(quiet: bool, address: str | None, **flags: Any) -> int:
    """Sample a program, and print its hotspots."""
    request = Request(daemon_address=address, **flags)
    with Terminal() as terminal:
        outcome = record(request, Caller.of_command(), terminal)
    if outcome.result is None:
        print(outcome.session)
        next_step = f"cardprof session wait|stop|fetch {outcome.session}"
        print(f"Recording. Next: `{next_step}`.", file=sys.stderr)
    elif not quiet:
        from cardprof.cli.render.summary import summarise

        summarise(outcome.result)
    return outcome.exit_status
