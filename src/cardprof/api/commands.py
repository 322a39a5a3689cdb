"""Runs the commands for the API, so that both have the same checks, tables and messages."""

import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from cardprof.api.keywords import AnyPath, Names, Paths
from cardprof.api.result import Result
from cardprof.cli.commands.record import unused_name
from cardprof.common.errors import CardprofError


def _flags(options: Mapping[str, Any]) -> Iterator[str]:
    """`top_down=True` is --top-down, a list repeats its flag, and None or False leaves it out."""
    for name, given in options.items():
        flag = f"--{name.replace('_', '-')}"
        is_several = isinstance(given, Sequence) and not isinstance(given, str)
        for value in given if is_several else [given]:
            if value is not None and value is not False:
                yield flag if value is True else f"{flag}={value}"


def _record(program: Sequence[str | os.PathLike[str]], options: Mapping[str, Any]) -> int:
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


def record(
    command: Sequence[AnyPath] = (),
    *,
    output: AnyPath | None = None,
    card: Names = (),
    analysis: Paths = (),
    event: Names = (),
    frequency: int | None = None,
    call_graph: Literal["fp", "dwarf", "none"] | None = None,
    duration: float | None = None,
    search_dir: Paths = (),
    env: Mapping[str, str] | None = None,
    no_inject: bool = False,
    pid: int | None = None,
    all: bool = False,
) -> Result:
    """As `cardprof record`, without its summary. A program that fails still gives a result."""
    if isinstance(command, str | os.PathLike):
        raise TypeError(f"the command is a list of words, such as [{os.fspath(command)!r}]")
    output = Path(output or unused_name()).absolute()
    options: dict[str, Any] = {"output": output, "card": card, "analysis": analysis, "event": event}
    options |= {"frequency": frequency, "call_graph": call_graph, "duration": duration}
    options |= {"search_dir": search_dir, "no_inject": no_inject, "pid": pid, "all": all}
    options["env"] = [f"{name}={value}" for name, value in (env or {}).items()]
    options["while"] = bool(command and (pid or all))
    return Result(output, _record(command, options))
