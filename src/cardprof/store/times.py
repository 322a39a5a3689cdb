"""Reads and spells a store's times, which are milliseconds since 1970."""

import re
import time
from datetime import UTC, datetime

from cardprof.common.errors import UsageError

LATEST_MS = 4_600_000_000_000  # A result holds such a time in 62 bits, as nanoseconds.
_UNITS_S = {
    **dict.fromkeys(("s", "sec", "second"), 1),
    **dict.fromkeys(("m", "min", "minute"), 60),
    **dict.fromkeys(("h", "hour"), 3600),
    **dict.fromkeys(("d", "day"), 86400),
    **dict.fromkeys(("w", "week"), 7 * 86400),
}
_AGO = re.compile(rf"-?(\d{{1,9}}(?:\.\d+)?) *({'|'.join(_UNITS_S)})s?( +ago)?")


def now_ms() -> int:
    return time.time_ns() // 10**6


def parsed_ms(flag: str, typed: str) -> int:
    """Reads a date, a time ago such as `2h`, `now`, or seconds since 1970."""
    words = typed.strip().lower()
    try:
        if words == "now":
            seconds = time.time()
        elif (ago := _AGO.fullmatch(words)) and not words.endswith("ms"):
            seconds = time.time() - float(ago[1]) * _UNITS_S[ago[2]]
        elif re.fullmatch(r"@?\d{9,10}(\.\d+)?", words):
            seconds = float(words.lstrip("@"))
        else:
            seconds = datetime.fromisoformat(re.sub(r" *utc$", "z", words).upper()).timestamp()
    except (ValueError, OverflowError, OSError):
        raise UsageError(
            f"{flag} takes a time such as 2030-01-31, '2030-01-31 14:00', 2030-01-31T14:00Z or "
            f"2h, not {typed[:100]!r}"
        ) from None
    return min(max(round(seconds * 1000), 0), LATEST_MS)


def spelt(time_ms: int) -> str:
    return f"{datetime.fromtimestamp(time_ms / 1000, UTC):%Y-%m-%dT%H:%M:%SZ}"
