"""Runs the commands for the API, so that both have the same checks, tables and messages."""

import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import click

from cardprof.analysis.table import Table
from cardprof.cli.main import cardprof_command
from cardprof.cli.render import printing
from cardprof.common.errors import CardprofError


def _flags(options: Mapping[str, Any]) -> Iterator[str]:
    """`top_down=True` is --top-down, a list repeats its flag, and None or False leaves it out."""
    for name, given in options.items():
        flag = f"--{name.replace('_', '-')}"
        is_several = isinstance(given, Sequence) and not isinstance(given, str)
        for value in given if is_several else [given]:
            if value is not None and value is not False:
                yield flag if value is True else f"{flag}={value}"


def table(command: str, operands: Sequence[object], options: Mapping[str, Any]) -> Table:
    words = [command, "--format=json", *_flags(options), "--", *map(str, operands)]
    with printing.collecting() as tables:
        try:
            cardprof_command.main(words, "cardprof", standalone_mode=False)
        except click.ClickException as error:
            raise CardprofError(error.format_message()) from None
        except click.Abort:
            raise KeyboardInterrupt from None
    return tables[0]


def record(program: Sequence[str | os.PathLike[str]], options: Mapping[str, Any]) -> int:
    """In a process of its own, which keeps signal handlers and gRPC's threads out of the caller."""
    with tempfile.NamedTemporaryFile("w+", errors="replace", prefix="cardprof-") as failure:
        recorder = [sys.executable, "-P", "-m", "cardprof.api.recorder", failure.name]
        process = subprocess.Popen(
            [*recorder, "record", "--quiet", *_flags(options), "--", *program]
        )
        try:
            status = process.wait()
        except BaseException:
            process.send_signal(signal.SIGINT)  # It ends the session, and keeps the result.
            process.wait()
            raise
        if message := failure.read():
            raise CardprofError(message)
    if status < 0:
        raise CardprofError(f"the recording was killed by signal {-status}")
    return status
