"""The `cardprof` command. It loads only the subcommand that is asked for."""

import atexit
import gc
import importlib
import io
import signal
import sys
from typing import Any, NoReturn

import click

import cardprof
from cardprof.common.environment import quieten_libraries
from cardprof.common.errors import (
    CardprofError,
    ProgramMissing,
    ProgramNotRunnable,
    UsageError,
    described,
)
from cardprof.common.launching.caller import set_caller_aside
from cardprof.common.text import printable
from cardprof.queries import catalogue

# Each has a file in commands/. Those that print a result's tables come from the catalogue.
_OTHER_COMMANDS = (
    "view",
    "import",
    "merge",
    "query",
    "export",
    "doctor",
    "events",
    "card",
    "user",
    "session",
    "daemon",
    "completion",
)
_LONG_RUNNING = {"daemon", "record", "session", "sweep", "view"}
_RECORD_STATUSES = {ProgramMissing: 127, ProgramNotRunnable: 126}
_RECORD_FAILED, _FAILED, _WRONG_USAGE = 125, 1, 2


def _be_verbose(context: click.Context, option: click.Parameter, is_given: bool) -> None:
    if is_given and not context.resilient_parsing:
        from cardprof.common import logs

        logs.be_verbose()


_VERBOSE = click.Option(
    ["--verbose"],
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_be_verbose,
    help="Log what cardprof and its helper processes do, on standard error.",
)


def _with_verbose(command: click.Command) -> click.Command:
    if _VERBOSE not in command.params:
        command.params.append(_VERBOSE)
    if isinstance(command, click.Group):
        for subcommand in command.commands.values():
            _with_verbose(subcommand)
    return command


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return ["record", "run", "sweep", "compile", *catalogue.commands(), *_OTHER_COMMANDS]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in catalogue.commands():
            from cardprof.cli import tables

            return _with_verbose(tables.command(cmd_name))
        if cmd_name not in self.list_commands(ctx):
            return None
        module = "import_" if cmd_name == "import" else cmd_name
        command: click.Command = importlib.import_module(f"cardprof.cli.commands.{module}").command
        return _with_verbose(command)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        finally:
            # Here click ends quietly if the reader has gone. At exit, Python would print an error.
            if sys.stdout:
                sys.stdout.flush()


@click.group(
    cls=_Commands,
    params=[_VERBOSE],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(cardprof.__version__, prog_name="cardprof", message="%(prog)s %(version)s")
def cardprof_command() -> None:
    """Profile code that runs on accelerator cards."""


def _fail(message: str, status: int) -> NoReturn:
    print(f"cardprof: {printable(message)}", file=sys.stderr)
    sys.exit(status)


def main() -> None:
    set_caller_aside()
    quieten_libraries()
    if isinstance(sys.stdout, io.TextIOWrapper):  # A name may have letters that the locale lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    name = next((word for word in sys.argv[1:] if not word.startswith("-")), "")
    if name not in _LONG_RUNNING:
        gc.set_threshold(500_000)  # Tables are many small objects without cycles.
    atexit.register(gc.freeze)  # Otherwise Python would scan them all for cycles at its exit.
    is_record = name in ("record", "run")  # Their statuses must not be taken for the program's.
    try:
        sys.exit(cardprof_command.main(prog_name="cardprof", standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(_WRONG_USAGE)
    except click.ClickException as error:
        _fail(error.format_message(), _RECORD_FAILED if is_record else _WRONG_USAGE)
    except UsageError as error:
        _fail(str(error), _RECORD_FAILED if is_record else _WRONG_USAGE)
    except click.Abort:
        sys.exit(128 + signal.SIGINT)
    except (CardprofError, OSError, MemoryError) as error:
        status = next(
            (status for kind, status in _RECORD_STATUSES.items() if isinstance(error, kind)),
            _RECORD_FAILED,
        )
        _fail(described(error), status if is_record else _FAILED)
