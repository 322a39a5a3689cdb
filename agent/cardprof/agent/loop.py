"""A thread that works whenever a ring fills or some time has passed."""

import logging
import os
import select
import threading
from collections.abc import Callable, Iterable

from cardprof.agent.perf.ring import Ring

log = logging.getLogger(__name__)


class Loop:
    """`step` returns the longest that it may be left waiting, in seconds."""

    def __init__(
        self, rings: Iterable[Ring], step: Callable[[], float], failed: Callable[[str], None]
    ) -> None:
        self._step, self._failed = step, failed
        self._stop = os.eventfd(0, os.EFD_CLOEXEC)
        self._poll = select.poll()
        for descriptor in (self._stop, *(ring.descriptor for ring in rings)):
            self._poll.register(descriptor, select.POLLIN)
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def _run(self) -> None:
        try:
            while (self._stop, select.POLLIN) not in self._poll.poll(self._step() * 1000):
                pass
        except Exception as error:
            log.exception("a session's thread failed")
            self._failed(f"the agent failed: {error!r}")

    def stop(self) -> None:
        os.eventfd_write(self._stop, 1)
        self._thread.join()
        os.close(self._stop)
