"""Finds a cgroup, and lists the processes in it and below it."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from cardprof.common.errors import CardprofError
from cardprof.common.text import text

_MEMBERS = b"cgroup.procs"


def _mounts() -> list[bytes]:
    """Returns where cgroups are mounted, with version 2 first."""
    rows = [line.split() for line in Path("/proc/self/mounts").read_bytes().splitlines()]
    return [row[1] for kind in (b"cgroup2", b"cgroup") for row in rows if row[2] == kind]


def _folders(path: bytes) -> Iterator[bytes]:
    mounts, normal = _mounts(), os.path.normpath(os.path.join(b"/", path))
    if any(normal == mount or normal.startswith(mount + b"/") for mount in mounts):
        yield normal
    yield from (os.path.normpath(mount + normal) for mount in mounts)


def find(path: bytes) -> bytes:
    """Returns the folder of a cgroup, given as that or as /proc/PID/cgroup has it."""
    for folder in _folders(path):
        if os.path.exists(os.path.join(folder, _MEMBERS)):
            return folder
    raise CardprofError(
        f"there is no cgroup {text(path)}; `systemd-cgls` lists them, and /proc/PID/cgroup names "
        "that of a process"
    )


def members(folder: bytes) -> set[int]:
    """Returns the processes in a cgroup and in all below it."""
    found: set[int] = set()
    for each, _, _ in os.walk(folder):
        with suppress(OSError), open(os.path.join(each, _MEMBERS), "rb") as file:
            found.update(map(int, file.read().split()))
    return found - {0}  # That stands for any process outside the agent's pid namespace.
