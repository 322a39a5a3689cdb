"""Finds and runs the outside programs that some commands need, such as vendors' compilers."""

import logging
import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from cardprof.common.errors import CardprofError
from cardprof.common.text import text

log = logging.getLogger(__name__)

_TIMEOUT_S = 600


def find(name: str, folders: Sequence[str] = ()) -> str | None:
    """Returns a program on PATH or in `folders`. Failing that, the newest such as NAME-15."""
    searched = [*os.get_exec_path(), *folders]
    if found := shutil.which(name, path=os.pathsep.join(searched)):
        return found
    numbered: dict[int, str] = {}
    for folder in filter(None, reversed(searched)):
        with suppress(OSError):
            for file in os.listdir(folder):
                if version := re.fullmatch(rf"{re.escape(name)}-(\d+)", file):
                    numbered[int(version[1])] = os.path.join(folder, file)
    return numbered[max(numbered)] if numbered else None


def required(name: str, remedy: str, folders: Sequence[str] = ()) -> str:
    """Returns the program, or raises an error that ends in `remedy`."""
    if not (found := find(name, folders)):
        raise CardprofError(f"{name} was not found; {remedy}")
    return found


def run(*command: str | Path, directory: Path | None = None) -> tuple[bool, str]:
    """Returns whether the program succeeded, and all that it wrote."""
    log.debug("running %s", " ".join(map(str, command)))
    try:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            cwd=directory,
            timeout=_TIMEOUT_S,
        )
    except subprocess.TimeoutExpired:
        raise CardprofError(f"{command[0]} took more than {_TIMEOUT_S} s") from None
    output = text(done.stdout)
    for line in output.splitlines() if done.returncode else ():
        log.debug("%s", line)
    return not done.returncode, output
