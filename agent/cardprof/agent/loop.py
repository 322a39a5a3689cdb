"""A thread that works whenever a descriptor is readable or some time has passed."""

import logging
import os
import select
import threading
from collections.abc import Callable, Iterable

log = logging.getLogger(__name__)


class Loop:
    """Calls `step` again and again on a new thread, and tells `on_failure` if that raises.

    `step` returns the most seconds that may pass until its next call, or None for no limit.
    """

    def __init__(
        self,
        descriptors: Iterable[int],
        step: Callable[[], float | None],
        on_failure: Callable[[str], None],
    ) -> None:
        self._step, self._on_failure = step, on_failure
        self._stop = os.eventfd(0, os.EFD_CLOEXEC)
        self._poll = select.poll()
        for descriptor in (self._stop, *descriptors):
            self._poll.register(descriptor, select.POLLIN)
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def _run(self) -> None:
        try:
            while True:
                wait_s = self._step()
                ready = self._poll.poll(None if wait_s is None else wait_s * 1000)
                if (self._stop, select.POLLIN) in ready:
                    return
        except Exception as error:
            log.exception("a session's thread failed")
            self._on_failure(f"the agent failed: {error!r}")

    def stop(self) -> None:
        os.eventfd_write(self._stop, 1)
        self._thread.join()
        os.close(self._stop)
