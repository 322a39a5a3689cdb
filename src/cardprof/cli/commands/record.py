"""`cardprof record`: turns its flags into a request, records, and prints the summary."""

import shlex
import sys
from typing import Any

import click

from cardprof.cli import options
from cardprof.cli.render.terminal import Terminal
from cardprof.common.launching.caller import Caller
from cardprof.common.text import counted, printable
from cardprof.recording.record import record
from cardprof.recording.request import CALL_GRAPHS, SAMPLERS, Request


@click.command("record", context_settings={"allow_interspersed_args": False})
@click.option(
    "-o",
    "--output",
    type=options.PATH,
    metavar="DIR",
    help="Write the result to this new folder. The default is the first unused name of "
    "r000.cardprof, r001.cardprof and so on.",
)
@click.option(
    "--card",
    "cards",
    multiple=True,
    metavar="NAME|ssh://HOST",
    help="Record on this card instead of on this machine. ssh://[USER@]HOST[:PORT] needs no "
    "installation. Repeat the flag to record on several cards at once.",
)
@click.option(
    "--send",
    "sent_paths",
    multiple=True,
    type=options.PATH,
    metavar="PATH",
    help="Copy this file or folder into a new working directory on the card, and search it for "
    "names. Only what has changed is transferred. The flag may be repeated.",
)
@click.option(
    "--analysis",
    "analyses",
    multiple=True,
    metavar="NAME|FILE",
    help="Choose what to measure: hotspots (the default), exploration, gpu-hotspots, "
    "gpu-counters, gpu-kernels, or the analysis that a YAML file defines.",
)
@click.option(
    "--gpu-interval",
    "gpu_interval_s",
    type=float,
    metavar="SECONDS",
    help="Sample a GPU at this interval, of at most 1. For gpu-hotspots it is at least 0.00001, "
    "and 0.00025 by default. For gpu-counters it is at least 0.0002, and 0.001 by default.",
)
@click.option(
    "--kernel",
    "kernels",
    multiple=True,
    metavar="NAME",
    help="Read the counters of only this GPU kernel, by its short or full name, in which * stands "
    "for any text. It implies --analysis gpu-kernels. Repeat the flag for several.",
)
@click.option(
    "--launches",
    "launch_count",
    type=int,
    metavar="N",
    help="With gpu-kernels, read each metric on this many launches of each kernel, size and stack. "
    "The default is 1.",
)
@click.option(
    "--save-launch",
    metavar="NAME[:N]",
    help="Keep the first launch of this OpenCL kernel, or its Nth, for `sweep RESULT NAME`. The "
    "result then holds the contents of its buffers.",
)
@click.option(
    "-e",
    "--event",
    "events",
    multiple=True,
    metavar="EVENT",
    help="Sample these events, spelt as perf spells them, or read these GPU metrics. Repeat the "
    "flag or use commas for several. The default is cycles, or cpu-clock on a card that "
    "cannot sample cycles.",
)
@click.option(
    "--count",
    "counted",
    multiple=True,
    metavar="EVENT",
    help="Count these events as well, without sampling them. Repeat the flag or use commas for "
    "several.",
)
@click.option(
    "-c",
    "--period",
    type=int,
    metavar="N",
    help="Take one sample for every N events, instead of sampling at a frequency.",
)
@click.option(
    "--sampler",
    type=click.Choice(SAMPLERS),
    default="direct",
    help="Choose how the agent collects samples. The default, direct, reads perf's ring buffers "
    "itself. python-perf uses Linux's Python bindings for perf, and gives no call stacks.",
)
@click.option(
    "--no-utilisation",
    is_flag=True,
    help="Do not record context switches, which `timeline` needs to show when threads ran.",
)
@click.option(
    "--waits",
    is_flag=True,
    help="Record the stacks in which threads wait, for `--event wall-time`. Without it, that "
    "begins when the program first calls a device's API.",
)
@click.option(
    "-F",
    "--frequency",
    "frequency_hz",
    type=int,
    metavar="HZ",
    help="Take about this many samples for each second that a thread runs. The default is 997.",
)
@click.option(
    "--call-graph",
    type=click.Choice(CALL_GRAPHS),
    help="Choose how to get call stacks. The default, sparse, needs no frame pointers: it keeps "
    "the addresses that are on the stack, but none of its data, and unwinds them on the host. fp "
    "follows frame pointers. dwarf keeps the top of the stack whole, with any secrets in it.",
)
@click.option(
    "--stack-bytes",
    type=int,
    metavar="N",
    help="Copy up to N bytes of the stack with each sample of --call-graph dwarf. The default "
    "is 8192.",
)
@click.option(
    "--delay",
    "delay_s",
    type=float,
    metavar="SECONDS",
    help="Record nothing for this many seconds. --duration counts from then.",
)
@click.option(
    "--capture-range",
    metavar="cuda|NAME",
    help="Record only between cudaProfilerStart and cudaProfilerStop, or only within the NVTX "
    "ranges and ITT tasks of this name. `cardprof.capture()` marks such a range in Python.",
)
@click.option(
    "--duration",
    "duration_s",
    type=float,
    metavar="SECONDS",
    help="Stop after this many seconds. A program that cardprof launched gets SIGTERM, and is "
    "recorded until it ends.",
)
@click.option(
    "--grace",
    "grace_s",
    type=float,
    metavar="SECONDS",
    help="Give a program this long to end after any stop other than Ctrl-C, and then send it "
    "SIGKILL. The default is 120.",
)
@click.option(
    "--env",
    "variables",
    multiple=True,
    metavar="NAME=VALUE",
    help="Set this environment variable for the launched program. The flag may be repeated.",
)
@click.option(
    "--no-inject",
    is_flag=True,
    help="Load none of cardprof's libraries into the program, and add no variables other than "
    "those of --env. OpenCL and CUDA calls are then not traced, and JIT code may have no "
    "names.",
)
@click.option(
    "--jit-lines",
    is_flag=True,
    help="Ask JIT runtimes for source lines, even where that changes the code that they generate.",
)
@click.option(
    "--no-python-frames",
    is_flag=True,
    help="Give samples only their native frames. PYTHONPATH is then left as it is, and Python "
    "gets no signals.",
)
@click.option(
    "--interpreter-frames",
    is_flag=True,
    help="Keep CPython's own C functions in the stacks that have Python frames.",
)
@click.option(
    "--no-launch-stacks",
    is_flag=True,
    help="Keep no call stacks of OpenCL and CUDA calls, which saves 1 to 3 microseconds a "
    "launch. --event device-time then shows kernels without their callers.",
)
@click.option(
    "--start-paused",
    is_flag=True,
    help="Record nothing until the program calls ITT's __itt_resume.",
)
@click.option(
    "-q", "--quiet", is_flag=True, help="Do not show progress, or the summary at the end."
)
@click.option(
    "--detach",
    is_flag=True,
    help="Print the session's id and return at once, while the daemon goes on recording. This "
    "needs --card and a running daemon.",
)
@click.option(
    "--pid",
    type=int,
    metavar="PID",
    help="Record the running process with this id and its descendants, instead of launching a "
    "program. They are traced if they were started by `cardprof run`.",
)
@click.option(
    "--all",
    "all_processes",
    is_flag=True,
    help="Record every process on the card, instead of launching a program.",
)
@click.option(
    "--container",
    metavar="NAME",
    help="Record every process of the podman or Docker container that has this name or id.",
)
@click.option(
    "--cgroup",
    metavar="PATH",
    help="Record every process in this cgroup and below it. Give its folder, or its path as "
    "/proc/PID/cgroup has it.",
)
@click.option(
    "--while",
    "is_host_command",
    is_flag=True,
    help="With --pid, --all, --container or --cgroup, run COMMAND on this machine, and record for "
    "as long as it runs.",
)
@click.option(
    "--with-host",
    is_flag=True,
    help="Record the COMMAND of --while too, as the card `host` on the same timeline.",
)
@click.option(
    "--store",
    metavar="URL",
    help="Write the named samples and device time to this folder or s3://BUCKET/PREFIX, window by "
    "window, for `cardprof query`. With -o, the result is such a query of this session.",
)
@click.option(
    "--window",
    "window_s",
    type=float,
    metavar="SECONDS",
    help="Make each window of --store this long. The default is 60.",
)
@click.option(
    "--label",
    "labels",
    multiple=True,
    metavar="KEY=VALUE",
    help="Give the windows of --store this label. The flag may be repeated.",
)
@options.search
@options.daemon
@click.argument("command", metavar="[-- COMMAND...]", nargs=-1, type=click.UNPROCESSED)
def command(quiet: bool, address: str | None, **flags: Any) -> int:
    """Record a program, and print its hotspots.

    Give the COMMAND to launch after --, or use --pid, --all, --container or --cgroup for what is
    already running. The exit status is the command's own, or 125 if cardprof failed.
    """
    request = Request(daemon_address=address, **flags)
    with Terminal(quiet) as terminal:
        outcome = record(request, Caller.of_command(), terminal)
    if request.detach:
        print(outcome.session)
        next_step = f"cardprof session wait|stop|fetch {outcome.session}"
        print(f"Recording. Next: `{next_step}`.", file=sys.stderr)
    elif outcome.result and outcome.is_last and not quiet:
        from cardprof.cli.render.summary import summarise

        summarise(outcome.result)
    if (stored := outcome.stored) and not quiet:
        amount = f"{counted(stored.windows, 'window')} with {counted(stored.samples, 'sample')}"
        next_step = f"cardprof query {shlex.quote(stored.url)} -o DIR"
        print(printable(f"Stored {amount}. To read the store, run `{next_step}`."), file=sys.stderr)
    return outcome.exit_status
