"""Carries a launched program's output to the host, in the same stream as its samples."""

import os
import select
import threading
import time
from collections.abc import Mapping
from typing import IO

from cardprof.agent.spool.journal import Journal
from cardprof.agent.spool.spool import Spool
from cardprof.common.runtimes.added import without_echo
from cardprof.proto.raw_pb2 import Output, Record

_LINGER_S = 0.5


class OutputRelay:
    """Copies pipes to the journal, on a thread. `pipes` is keyed by the program's descriptor."""

    def __init__(
        self,
        pipes: dict[int, IO[bytes]],
        journal: Journal,
        spool: Spool,
        environment: Mapping[bytes, bytes],
    ) -> None:
        # The result stores the output, in which Java repeats the user's options.
        self._java_options = b"JAVA_TOOL_OPTIONS=" + environment.get(b"JAVA_TOOL_OPTIONS", b"")
        self._numbers = {pipe: number for number, pipe in pipes.items()}
        self._journal, self._spool = journal, spool
        self._deadline_s = float("inf")
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def _run(self) -> None:
        pipes = {pipe.fileno(): number for pipe, number in self._numbers.items()}
        poll = select.poll()
        for descriptor in pipes:
            poll.register(descriptor, select.POLLIN)
        while pipes and time.monotonic() < self._deadline_s:
            if self._spool.is_crowded() and self._deadline_s == float("inf"):
                # The room is left to samples. The program waits, as it would for a slow terminal.
                time.sleep(0.05)
                continue
            for descriptor, _ in poll.poll(_LINGER_S * 1000):
                if data := os.read(descriptor, 1 << 16):
                    data = without_echo(data, [self._java_options])
                    self._journal.add(
                        Record(output=Output(descriptor=pipes[descriptor], data=data))
                    )
                else:
                    poll.unregister(descriptor)
                    del pipes[descriptor]

    def finish(self) -> None:
        """Copies the last output, and closes the pipes.

        It waits only briefly, because a process that left the program's group may hold them open
        for ever.
        """
        self._deadline_s = time.monotonic() + _LINGER_S
        self._thread.join()
        for pipe in self._numbers:
            pipe.close()
