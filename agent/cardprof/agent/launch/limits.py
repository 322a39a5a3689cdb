"""Gives the agent more open files and a higher priority than the programs that it launches."""

import os
import resource
from contextlib import suppress
from typing import NamedTuple

# Among a thousand busy threads, an equal share of the CPU is too little to empty the rings.
_NICENESS = -10


class Limits(NamedTuple):
    """A process's soft limit on open files, and its niceness."""

    open_files: int
    niceness: int


def raise_limits() -> Limits:
    """Raises the agent's limits, and returns those that held before.

    Only threads that start later get the priority.
    """
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    before = Limits(soft, os.getpriority(os.PRIO_PROCESS, 0))
    with suppress(PermissionError):
        os.setpriority(os.PRIO_PROCESS, 0, min(before.niceness, _NICENESS))
    return before
