"""What a program would inherit if cardprof's caller had started it directly."""

import fcntl
import os
import re
import signal
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from cardprof.common.environment import ADDED_VARIABLE, HIDDEN_PREFIX, original_environment

# Python ignores these two as it starts. The entry program says which the caller had ignored.
_IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)
_IGNORED_VARIABLE = "CARDPROF_IGNORED_SIGNALS"


def has_signal(mask: int, number: int) -> bool:
    """Returns whether a set of signals, written as Linux writes it, holds this one."""
    return bool(mask >> (number - 1) & 1)


class Caller(NamedTuple):
    """The environment, signals and descriptors that a program is to inherit.

    A helper can use one too, if it is started with `pass_fds=caller.all_descriptors`.
    The directory, umask and limits are not here, since a helper inherits them unchanged.
    """

    environment: dict[bytes, bytes]
    ignored_signals: int
    blocked_signals: int
    streams: tuple[int | None, ...]  # Copies of descriptors 0, 1 and 2. None for a closed one.
    other_descriptors: tuple[int, ...]

    @classmethod
    def of_command(cls) -> "Caller":
        """Returns the caller of this `cardprof` command."""
        return cls(original_environment(), *_signals_at_start(), *_descriptors())

    @classmethod
    def of_this_thread(cls) -> "Caller":
        """Returns a Python program as the caller, as `subprocess` would have it."""
        return cls(dict(os.environb), *_signals(), *_descriptors())

    @property
    def all_descriptors(self) -> list[int]:
        return [*(copy for copy in self.streams if copy is not None), *self.other_descriptors]

    def close(self) -> None:
        """Closes the copies of the streams."""
        for copy in self.streams:
            if copy is not None:
                os.close(copy)


def set_caller_aside() -> None:
    """Remembers what a command's caller arranged, and frees the command itself from it."""
    _signals_at_start()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # Or Linux discards each child's exit status.
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    if (script := Path(sys.argv[0]).name).endswith("-py"):  # `ps` is to show the command's name.
        with suppress(OSError):
            Path("/proc/self/comm").write_text(script.removesuffix("-py"))
    for name in list(os.environb):
        if name.startswith(HIDDEN_PREFIX) or name in (ADDED_VARIABLE, _IGNORED_VARIABLE.encode()):
            del os.environb[name]
    # A closed stream's number must not go to a socket. No program inherits these stand-ins.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(descriptor)
    sys.stdout = sys.stdout or os.fdopen(1, "w")
    sys.stderr = sys.stderr or os.fdopen(2, "w", errors="backslashreplace")


@cache
def _signals_at_start() -> tuple[int, int]:
    ignored, blocked = _signals()
    return ignored | int(os.environ.get(_IGNORED_VARIABLE, "0"), 16), blocked


def _signals() -> tuple[int, int]:
    """Returns the ignored signals, apart from Python's own two, and the blocked ones."""
    status = Path("/proc/thread-self/status").read_bytes()
    masks = dict(re.findall(rb"^Sig(Ign|Blk):\s*(\w+)", status, re.MULTILINE))
    pythons = sum(1 << (number - 1) for number in _IGNORED_BY_PYTHON)
    return int(masks[b"Ign"], 16) & ~pythons, int(masks[b"Blk"], 16)


def _descriptors() -> tuple[tuple[int | None, ...], tuple[int, ...]]:
    inheritable = []
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with suppress(OSError):  # One of them was the listing's own.
            if os.get_inheritable(descriptor):
                inheritable.append(descriptor)
    streams = tuple(
        fcntl.fcntl(stream, fcntl.F_DUPFD_CLOEXEC, 3) if stream in inheritable else None
        for stream in range(3)
    )
    return streams, tuple(descriptor for descriptor in inheritable if descriptor > 2)
