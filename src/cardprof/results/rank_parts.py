"""The parts of a parallel job's result, which its ranks write side by side and without locks.

Each rank records an ordinary result into `ranks/RANK`. It first creates `ranks/RANK.claim`, which
has its machine's name, and holds a lock on that until it has finished.
"""

import fcntl
import os
import time
from contextlib import suppress
from pathlib import Path

from cardprof.results.layout import RANKS

CLAIM = ".claim"
# Locks may not reach another machine, so a rank also touches its claim at intervals.
TOUCH_S, _SILENT_S = 2, 20


def claimed_ranks(result: Path) -> list[int]:
    folder = result / RANKS
    names = [] if folder.is_symlink() or not folder.is_dir() else os.listdir(folder)
    stems = (name.removesuffix(CLAIM) for name in names if name.endswith(CLAIM))
    return sorted({int(stem) for stem in stems if stem.isascii() and stem.isdecimal()})


def part_of(result: Path, rank: int) -> Path:
    return result / RANKS / str(rank)


def is_running(result: Path, rank: int, says_so: bool) -> bool:
    """Returns whether a rank is still at work. `says_so` is what any manifest of its says."""
    part = part_of(result, rank)
    with suppress(OSError), open(part.with_suffix(CLAIM), "rb", opener=_without_waiting) as claim:
        try:
            fcntl.flock(claim, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except OSError:  # The file system has no locks.
            pass
        if says_so and claim.read(256) != os.fsencode(os.uname().nodename):
            return time.time() - os.fstat(claim.fileno()).st_mtime < _SILENT_S
    return False


def _without_waiting(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NONBLOCK | os.O_NOFOLLOW)
