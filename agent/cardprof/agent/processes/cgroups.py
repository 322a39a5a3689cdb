"""Finds a cgroup, and lists the processes in it and below it."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from cardprof.agent import system_calls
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


class Members:
    """Lists the processes in a cgroup and in all below it.

    `descriptor` becomes readable when a process is moved there. Linux gives no such sign for one
    that is started there by `clone3`, and none at all unless this `is_watching`.
    """

    def __init__(self, folder: bytes) -> None:
        self.folder, self.descriptor, self.is_watching = folder, None, False
        with suppress(OSError):
            self.descriptor = system_calls.new_watcher()

    def listed(self) -> set[int]:
        if self.descriptor is not None:
            with suppress(BlockingIOError):
                os.read(self.descriptor, 1 << 16)
        self.is_watching = self.descriptor is not None
        return set(self._below(self.folder)) - {0}  # 0 is outside the agent's pid namespace.

    def _below(self, folder: bytes) -> Iterator[int]:
        with suppress(OSError):  # It has been removed.
            self._watch(folder)
            with open(os.path.join(folder, _MEMBERS), "rb", buffering=0) as file:
                yield from map(int, file.read().split())
        with suppress(OSError):
            if os.stat(folder).st_nlink != 2:  # Otherwise it has no folders, but dozens of files.
                for entry in list(os.scandir(folder)):
                    if entry.is_dir(follow_symlinks=False):
                        yield from self._below(entry.path)

    def _watch(self, folder: bytes) -> None:
        try:
            if self.descriptor is not None:
                system_calls.watch_folder(self.descriptor, folder)
        except OSError:
            self.is_watching = False

    def close(self) -> None:
        if self.descriptor is not None:
            os.close(self.descriptor)
