"""Finds the processes of a program's family, in /proc."""

import os
import signal
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from cardprof.common.launching.caller import has_signal
from cardprof.common.text import printable, text

_SHELLS = {b"sh", b"ash", b"bash", b"dash", b"ksh", b"mksh", b"zsh", b"csh", b"tcsh", b"fish"}


@dataclass(frozen=True)
class Process:
    """One look at a process. Two are equal if they show the same process, whatever its state."""

    pid: int
    start_ticks: int
    name: str = field(compare=False)
    parent: int = field(compare=False)
    group: int = field(compare=False)
    session: int = field(compare=False)
    has_ended: bool = field(compare=False)
    is_suspended: bool = field(compare=False)
    ignored_signals: int = field(compare=False)
    caught_signals: int = field(compare=False)

    @classmethod
    def read(cls, pid: int) -> "Process | None":
        try:
            with open(f"/proc/{pid}/stat", "rb") as file:
                head, _, tail = file.read().rpartition(b")")
        except OSError:
            return None
        fields = dict(enumerate(tail.split(), 3))  # Numbered as in proc(5).
        return cls(
            pid,
            start_ticks=int(fields[22]),
            name=printable(text(head.partition(b"(")[2])),
            parent=int(fields[4]),
            group=int(fields[5]),
            session=int(fields[6]),
            has_ended=fields[3] in b"ZX" and int(fields[20]) <= 1,  # Other threads may go on.
            is_suspended=fields[3] == b"T",
            ignored_signals=int(fields[33]),
            caught_signals=int(fields[34]),
        )

    def is_running(self) -> bool:
        now = Process.read(self.pid)
        return now is not None and now == self and not now.has_ended

    def ignores(self, number: int) -> bool:
        return has_signal(self.ignored_signals, number)

    def catches(self, number: int) -> bool:
        return has_signal(self.caught_signals, number)

    def is_background_job(self) -> bool:
        """Returns whether it ignores both of the keyboard's signals, as after a script's `&`."""
        return self.ignores(signal.SIGINT) and self.ignores(signal.SIGQUIT)

    def is_shell(self) -> bool:
        try:
            first_word = Path(f"/proc/{self.pid}/cmdline").read_bytes().partition(b"\0")[0]
        except OSError:
            return False
        return os.path.basename(first_word) in _SHELLS

    def send(self, number: int) -> None:
        with suppress(OSError):
            os.kill(self.pid, number)


class Family:
    """A program, which must not have been reaped, with its descendants.

    A descendant whose parent has ended is found if it is still in the program's process group, and
    if either `followed_pids` lists it or this process has adopted it.
    """

    def __init__(self, pid: int, followed_pids: Callable[[], Iterable[int]]) -> None:
        self.pid, self._followed_pids = pid, followed_pids
        self.group = self.session = pid  # The program's, at the last look.
        self._known: set[Process] = set()

    def look(self) -> list[Process]:
        """Returns those that still run. It reads all of /proc, so it is not for every moment."""
        pids = (int(name) for name in os.listdir("/proc") if name.isdecimal())
        everyone = [process for pid in pids if (process := Process.read(pid))]
        children: dict[int, list[Process]] = {}
        for process in everyone:
            children.setdefault(process.parent, []).append(process)
            if process.pid == self.pid:
                self.group, self.session = process.group, process.session
        ours = {*self._followed_pids(), *(child.pid for child in children.get(os.getpid(), ()))}
        found = [
            process
            for process in everyone
            if process.pid == self.pid
            or process in self._known
            or (process.group == self.group and process.pid in ours)
        ]
        for process in found:  # The list grows as it is read.
            found += children.pop(process.pid, ())
        self._known = {process for process in found if not process.has_ended}
        return sorted(self._known, key=lambda process: (process.start_ticks, process.pid))
