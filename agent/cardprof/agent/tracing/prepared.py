"""Takes a log of a prepared process, which no session launched, for this session alone."""

import fcntl
import os
import struct

from cardprof.agent.processes.process import Process
from cardprof.agent.system_calls import SEAL_SHRINK, seals
from cardprof.common.side_band import Mapped

_WHOLE_FILE = struct.pack("hhqqi4x", fcntl.F_WRLCK, os.SEEK_SET, 0, 0, 0)


def take_log(process: Process, mapped: Mapped) -> int:
    """Returns a descriptor of the log, whose lock lasts until it is closed. Raises OSError.

    It is opened through /proc, where Linux checks that the agent may ptrace the process.
    """
    file = process.open_mapped(mapped, os.O_RDWR)
    try:
        if not seals(file) & SEAL_SHRINK:
            raise OSError(0, "it is not a shim's log")
        try:
            fcntl.fcntl(file, fcntl.F_OFD_SETLK, _WHOLE_FILE)
        except (BlockingIOError, PermissionError):
            raise OSError(0, "another session is tracing it; wait for that to end") from None
    except OSError:
        os.close(file)
        raise
    return file
