"""Keeps the untouched pages of large frames from cutting stacks.

Linux copies a stack only as far as its pages are mapped, and a page is not mapped until it is used.
Reading it from outside maps the page of zeros that all processes share, which takes no memory.
"""

import os
import re
import time
from contextlib import suppress
from pathlib import Path

from cardprof.agent.perf.event_attributes import is_sparse
from cardprof.agent.sources.source import SessionContext, Source

_BYTES_BELOW, _BYTES_ABOVE = 128 << 10, 64 << 10  # Other frames of that thread may have holes too.
_HUGE_PAGE_BYTES = 2 << 20  # A read that went into the next such page could cost the program that.
_PLAIN_MEMORY = re.compile(rb"^(\w+)-(\w+) rw.p \w+ 00:00 0 ", re.M)  # No file is behind it.
# It may take so much CPU time at once, and so much of a core. A hole is reported again and again.
_MOST_SAVED_S, _SHARE_OF_A_CORE = 0.05, 0.002


class StackHoles(Source):
    @classmethod
    def is_wanted(cls, context: SessionContext) -> bool:
        return is_sparse(context.plan)

    def start(self, pid: int | None) -> None:
        self.descriptors = [running.short_copies for running in self.context.events.filters]
        self._saved_s, self._since_s = _MOST_SAVED_S, time.monotonic()

    def drain(self) -> None:
        before_s, self._since_s = self._since_s, time.monotonic()
        earned_s = (self._since_s - before_s) * _SHARE_OF_A_CORE
        self._saved_s = min(self._saved_s + earned_s, _MOST_SAVED_S)
        for running in self.context.events.filters:
            for tid, end in running.take_short_copies():
                if self._saved_s > 0:
                    began_s = time.thread_time()
                    with suppress(OSError):  # The thread has gone, or may not be read.
                        _map_pages_around(tid, end)
                    self._saved_s -= time.thread_time() - began_s


def _map_pages_around(tid: int, hole: int) -> None:
    """Reads the pages near an address, unless it is just where the thread's stack ends."""
    for found in _PLAIN_MEMORY.finditer(Path(f"/proc/{tid}/maps").read_bytes()):
        if (start := int(found[1], 16)) < hole < (end := int(found[2], 16)):
            huge_page = hole - hole % _HUGE_PAGE_BYTES
            start = max(start, huge_page, hole - _BYTES_BELOW)
            end = min(end, huge_page + _HUGE_PAGE_BYTES, hole + _BYTES_ABOVE)
            with open(f"/proc/{tid}/mem", "rb", buffering=0) as memory:
                os.pread(memory.fileno(), end - start, start)
            return
