"""Shows a running session on the user's terminal."""

import os
from typing import Self

from cardprof.cli.render.progress import Progress
from cardprof.common.text import printable
from cardprof.recording.observer import write_while_wanted


class Terminal:
    """The command line's `Observer`.

    While a session runs, a log of standard error is the program's, and gets no lines of progress.
    """

    def __init__(self, quiet: bool, session_runs: bool = True) -> None:
        self._progress = Progress(quiet, only_on_terminal=session_runs)

    def progress(self, text: str) -> None:
        if text:
            self._progress(text)
        else:
            self._progress.clear()

    def tell(self, sentence: str) -> None:
        self.output(2, os.fsencode(f"cardprof: {printable(sentence)}\n"))

    def output(self, descriptor: int, data: bytes) -> None:
        self._progress.clear()
        write_while_wanted(descriptor, data)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._progress.clear()
