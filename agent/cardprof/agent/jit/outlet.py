"""Stops a process from filling an unlinked file that it writes only because of cardprof.

V8 cannot be told to stop. But the agent can share the process's position in the file, and move it
to where the file system allows no more bytes. Each write then fails, which V8 ignores.
"""

import os
from contextlib import suppress

from cardprof.agent import system_calls
from cardprof.agent.processes.process import Process


class Outlet:
    """A process's own opening of an unlinked file. `link` is its descriptor's entry in /proc.

    It needs Linux 5.6 and the right to trace the process, and raises OSError without them.
    """

    def __init__(self, process: Process, link: str) -> None:
        expected = os.stat(link)
        self._file = system_calls.descriptor_of(process.pid, int(os.path.basename(link)))
        found = os.fstat(self._file)
        if found.st_nlink or not os.path.samestat(found, expected):
            os.close(self._file)
            raise OSError(0, "it is another file")

    def shut(self) -> None:
        """Makes all further writes fail, and frees the file's bytes."""
        with suppress(OSError):
            self._seek_to_limit()
            os.ftruncate(self._file, 0)
        os.close(self._file)

    def _seek_to_limit(self) -> None:
        allowed = 0
        for bit in reversed(range(63)):
            with suppress(OSError):
                allowed = os.lseek(self._file, allowed | 1 << bit, os.SEEK_SET)
        os.lseek(self._file, allowed, os.SEEK_SET)
