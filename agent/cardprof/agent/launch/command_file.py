"""Finds the file that a command will run, before it is launched."""

import os
import shutil
from collections.abc import Mapping
from contextlib import suppress

from cardprof.agent.processes.users import User, acting_as

_HEAD_BYTES = 256  # Linux reads no more of a script's first line.


def command_file(
    command: list[bytes], environment: Mapping[bytes, bytes], directory: bytes, user: User
) -> tuple[bytes, bytes]:
    """Returns the program's real path and its first bytes. Both are empty if it cannot be read."""
    program = command[0] if command else b""
    if b"/" in program:
        program = os.path.join(directory, program)
    with acting_as(user), suppress(OSError):
        path = shutil.which(program, path=os.fsdecode(environment.get(b"PATH", b"")))
        if path and os.path.isfile(path):
            with open(path, "rb") as file:
                return os.path.realpath(path), file.read(_HEAD_BYTES)
    return b"", b""
