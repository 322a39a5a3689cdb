"""What makes a session one of windows. It is kept in the session's folder."""

from pathlib import Path

import msgspec
from msgspec import Struct

from cardprof.common.atomic import write_atomically
from cardprof.common.errors import CardprofError
from cardprof.host.store_terms import LONGEST_WINDOW_S, SHORTEST_WINDOW_S, checked_labels

FOLDER = "windows"
_FILE = "terms.json"


class WindowTerms(Struct):
    window_s: float
    labels: dict[str, str]
    # If the daemon's configuration started the session: a hash of its settings for recording.
    configured: str = ""

    def __post_init__(self) -> None:
        checked_labels(self.labels.items())
        if not SHORTEST_WINDOW_S <= self.window_s <= LONGEST_WINDOW_S:
            raise CardprofError(f"a window lasts {SHORTEST_WINDOW_S} to {LONGEST_WINDOW_S:g} s")

    def save(self, result: Path) -> None:
        write_atomically(result / FOLDER / _FILE, msgspec.json.encode(self), durable=True)

    @classmethod
    def of(cls, result: Path) -> "WindowTerms | None":
        try:
            return msgspec.json.decode((result / FOLDER / _FILE).read_bytes(), type=cls)
        except FileNotFoundError:
            return None
        except msgspec.DecodeError as error:
            raise CardprofError(f"{result / FOLDER / _FILE} is damaged: {error}") from None
