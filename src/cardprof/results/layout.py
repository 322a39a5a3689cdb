"""The parts of a result's folder. docs/reference/result-format.md describes them."""

from dataclasses import dataclass
from pathlib import Path

MANIFEST = "result.json"
RAW = "raw"  # What the cards sent. It never changes.
INDEX = "index"  # What was decoded from that. It can be built again at any time.
FOUND = "found"  # What searches found, which may not be found again.
ATTACHED = "attached"  # Binaries and sources that came with an archive.


@dataclass(frozen=True)
class CardFolders:
    """Where one card's index is, and what was found for it."""

    index: Path
    found: Path

    @classmethod
    def under(cls, root: Path, card: int) -> "CardFolders":
        return cls(root / INDEX / str(card), root / FOUND / str(card))


def is_part(name: str) -> bool:
    """Returns whether a result may have a file at this relative path, which anyone may choose."""
    top, *rest = name.split("/")
    if "\0" in name or {"", ".", ".."} & set(rest):
        return False
    return top in (RAW, INDEX, FOUND, ATTACHED) if rest else top == MANIFEST
