"""Shows on a terminal what a long step is doing. A short one shows nothing."""

import sys
import threading
from typing import TYPE_CHECKING, Self

from cardprof.common.text import printable

if TYPE_CHECKING:
    from rich.status import Status

_DELAY_S = 0.5


class Progress:
    """A spinner on standard error. Calling it sets its message, and it appears after a delay."""

    def __init__(self) -> None:
        self._message = ""
        self._lock = threading.Lock()
        self._timer: threading.Timer | None = None
        self._status: Status | None = None

    def __call__(self, message: str) -> None:
        with self._lock:
            self._message = message
            if self._status:
                self._update(self._status)
            elif not self._timer and sys.stderr.isatty():
                self._timer = threading.Timer(_DELAY_S, self._appear)
                self._timer.daemon = True
                self._timer.start()

    def _appear(self) -> None:
        from rich.console import Console

        with self._lock:
            if self._timer is threading.current_thread():
                self._status = Console(stderr=True).status("")
                self._update(self._status)
                self._status.start()

    def _update(self, status: "Status") -> None:
        from rich.text import Text

        status.update(Text(printable(self._message)))

    def clear(self) -> None:
        with self._lock:
            if self._timer:
                self._timer.cancel()
            if self._status:
                self._status.stop()
            self._timer = self._status = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.clear()
