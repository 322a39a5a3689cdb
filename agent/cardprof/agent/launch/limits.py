"""The agent takes more open files and a higher priority than it gives the programs it launches."""

import os
import resource
from contextlib import suppress
from typing import NamedTuple

# Among a thousand busy threads, an equal share of the CPU is too little to empty the rings.
_NICENESS = -10


class Limits(NamedTuple):
    open_files: int
    niceness: int


def raise_limits() -> Limits:
    """Raises the agent's own, and returns those that held before.

    Only threads that start later get the priority.
    """
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    before = Limits(soft, os.getpriority(os.PRIO_PROCESS, 0))
    with suppress(PermissionError):
        os.setpriority(os.PRIO_PROCESS, 0, min(before.niceness, _NICENESS))
    return before
