"""How a front end hears of what happens during a session."""

import errno
import os
from typing import Protocol


class Observer(Protocol):
    """A front end, as a running session sees it."""

    def progress(self, text: str) -> None:
        """Takes a description of the current step, in place of the last. It may be empty."""

    def tell(self, sentence: str) -> None:
        """Takes something that the user must know at once. It may come from any thread."""

    def output(self, descriptor: int, data: bytes) -> None:
        """Takes what a program on a card wrote to its descriptor 1 or 2."""


def write_while_wanted(descriptor: int, data: bytes) -> None:
    """Writes all of `data`, unless its reader has gone, as after `| head` or a hang-up."""
    try:
        while data:
            data = data[os.write(descriptor, data) :]
    except OSError as error:
        if error.errno not in (errno.EPIPE, errno.EIO):
            raise
