"""The names of a store's files. They alone say which windows it has."""

import re
from collections.abc import Iterable
from typing import NamedTuple
from urllib.parse import quote, unquote

from cardprof.proto.daemon_pb2 import Window
from cardprof.store.place import Place, StoreError
from cardprof.store.times import LATEST_MS

# A part counts once it has its file in the last of these, so they are written in this order.
TABLES = SAMPLES, STACKS, FRAMES, SESSIONS = "samples", "stacks", "frames", "sessions"
_NAME = re.compile(
    rf"(?:{'|'.join(TABLES)})/card=([^/]+)/session=([^/]+)/"
    r"(\d{9})-(\d{9})_(\d{13})-(\d{13})\.parquet",
    re.ASCII,
)


def folder_of(card: str, session: str) -> str:
    return f"card={quote(card, '')}/session={quote(session, '')}"


class Part(NamedTuple):
    card: str
    session: str
    first: int  # The numbers of its windows.
    last: int
    start_ms: int
    end_ms: int

    def name(self, table: str) -> str:
        return (
            f"{table}/{folder_of(self.card, self.session)}/"
            f"{self.first:09}-{self.last:09}_{self.start_ms:013}-{self.end_ms:013}.parquet"
        )

    @classmethod
    def named(cls, name: str) -> "Part | None":
        if not (match := _NAME.fullmatch(name)):
            return None
        part = cls(unquote(match[1]), unquote(match[2]), *map(int, match.groups()[2:]))
        is_sound = part.first <= part.last and part.start_ms <= part.end_ms <= LATEST_MS
        return part if is_sound and part.name(name.partition("/")[0]) == name else None


def listed(place: Place, within: str = "") -> list[Part]:
    """Returns the whole parts, with those that a larger one has replaced."""
    return list(filter(None, map(Part.named, place.listed(f"{SESSIONS}/{within}".rstrip("/")))))


def current(parts: Iterable[Part]) -> list[Part]:
    """Returns the parts that count, by card, session and number. No window is in two of them."""
    kept: list[Part] = []
    for part in sorted(parts, key=lambda part: (*part[:3], -part.last)):
        if not (kept and kept[-1][:2] == part[:2] and kept[-1].last >= part.first):
            kept.append(part)
    return kept


def put(place: Place, window: Window) -> None:
    """Adds a window. Doing so again changes nothing."""
    numbers = window.number, window.number, window.start_ms, window.end_ms
    part = Part(window.card, window.session, *numbers)
    if not Part.named(part.name(SESSIONS)):
        raise StoreError(f"window {window.number} of {window.card} has an impossible time")
    for table in TABLES:
        place.write(part.name(table), window.tables[table])
