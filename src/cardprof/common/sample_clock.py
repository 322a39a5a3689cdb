"""The clock of samples: CLOCK_MONOTONIC as Linux has it, before a time namespace shifts it."""

import re
import time
from pathlib import Path


def shift_ns(pid: int | str) -> int | None:
    """Returns how far ahead a process's clock is. None if it is gone, or Linux has no shifts."""
    try:
        offsets = Path(f"/proc/{pid}/timens_offsets").read_text()
    except OSError:
        return None
    found = re.match(r"monotonic +(-?\d+) +(\d+)", offsets)
    return int(found[1]) * 10**9 + int(found[2]) if found else None


OWN_SHIFT_NS = shift_ns("self") or 0


def now_ns() -> int:
    """Returns the time that a sample would have if it were taken now."""
    return time.monotonic_ns() - OWN_SHIFT_NS
