"""Shows on standard error what a long step is doing. A short one shows nothing."""

import os
import sys
import threading
import time
from typing import Self

from cardprof.common.text import printable
from cardprof.recording.observer import write_while_wanted

_DELAY_S, _FRAME_S = 0.5, 0.1
# A file or a pipe keeps every line, so it gets few.
_FIRST_LINE_S, _NEXT_LINE_S = 10.0, 30.0


class Progress:
    """Calling it sets the message, which appears after a delay, with the time taken so far.

    A terminal gets one line that changes and is then erased. Anything else gets a whole line now
    and then, unless `only_on_terminal`. If `quiet`, nothing is shown.
    """

    def __init__(self, quiet: bool = False, only_on_terminal: bool = False) -> None:
        self._is_terminal = bool(sys.stderr and sys.stderr.isatty())
        self._is_terminal &= os.environ.get("TERM") != "dumb"
        self._is_hidden = quiet or not sys.stderr or (only_on_terminal and not self._is_terminal)
        self._message, self._start_s = "", 0.0
        self._thread: threading.Thread | None = None
        self._is_over = threading.Event()

    def __call__(self, message: str) -> None:
        self._message = message
        if not (self._thread or self._is_hidden):
            self._start_s = time.monotonic()
            self._is_over.clear()
            show = self._spin if self._is_terminal else self._log
            self._thread = threading.Thread(target=show, daemon=True)
            self._thread.start()

    def hide(self) -> None:
        """Erases the message, and shows no further one."""
        self._is_hidden = True
        self.clear()

    def clear(self) -> None:
        """Erases the message. The next one waits for the delay again."""
        if thread := self._thread:
            self._is_over.set()
            thread.join()
            self._thread = None

    def _text(self) -> str:
        return f"{printable(self._message)} ({time.monotonic() - self._start_s:.0f} s)"

    def _spin(self) -> None:
        if self._is_over.wait(_DELAY_S):
            return
        from rich.console import Console
        from rich.live import Live
        from rich.spinner import Spinner
        from rich.text import Text

        spinner = Spinner("dots")
        with Live(
            spinner,
            console=Console(stderr=True),
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,  # Otherwise the command's output would go to standard error.
        ) as live:
            while not self._is_over.is_set():
                spinner.update(text=Text(self._text()))
                live.refresh()
                self._is_over.wait(_FRAME_S)

    def _log(self) -> None:
        wait_s = _FIRST_LINE_S
        while not self._is_over.wait(wait_s):
            write_while_wanted(2, os.fsencode(f"cardprof: {self._text()}\n"))
            wait_s = _NEXT_LINE_S

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.clear()
