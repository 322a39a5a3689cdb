"""The windows of a session that are made, but not yet in the store."""

import os
import re
from pathlib import Path

from cardprof.common.atomic import write_atomically
from cardprof.daemon.windows.terms import FOLDER
from cardprof.proto.daemon_pb2 import Window

MOST_BYTES = 1 << 30
_NAME = re.compile(r"\d+-\d+", re.ASCII)


class Outbox:
    def __init__(self, result: Path) -> None:
        self._folder = result / FOLDER / "outbox"

    def names(self) -> list[str]:
        """Returns the waiting windows, oldest first."""
        try:
            return sorted(filter(_NAME.fullmatch, os.listdir(self._folder)))
        except FileNotFoundError:
            return []

    def add(self, card: int, window: Window) -> int:
        """Returns how many of the oldest windows it dropped to stay within its limit."""
        data = window.SerializeToString()
        write_atomically(self._folder / f"{window.number:09}-{card}", data, durable=True)
        # Windows are much alike in size, and measuring thousands each time would be slow.
        dropped = self.names()[: -max(MOST_BYTES // len(data), 1)]
        for name in dropped:
            self.remove(name)
        return len(dropped)

    def read(self, name: str) -> bytes:
        """Returns a Window's bytes, which are empty if it has just been dropped."""
        try:
            return (self._folder / name).read_bytes()
        except FileNotFoundError:
            return b""

    def remove(self, name: str) -> None:
        if _NAME.fullmatch(name):
            (self._folder / name).unlink(missing_ok=True)
