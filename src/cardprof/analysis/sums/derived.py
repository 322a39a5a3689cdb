"""What is worked out once from an index, and kept beside it for later questions."""

from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar, cast

import msgspec
import numpy as np

from cardprof.common.atomic import write_atomically
from cardprof.results.result import Card

T = TypeVar("T")
_MOST_BYTES_IN_MEMORY = 1 << 20  # More are read from their file, whose pages can be given back.


def kept(card: Card, name: str, make: Callable[[], bytes], read: Callable[[memoryview], T]) -> T:
    """Returns `read` of the bytes that are cached under `name`, and makes them if need be.

    `read` raises ValueError if the bytes do not fit the index, and they are made again.
    """
    path = card.index.derived / name

    def load() -> None:
        with suppress(OSError, ValueError, msgspec.DecodeError):
            mapped = card.index.mapped(str(path.relative_to(card.index.folder)), np.uint8)
            card.remembered[path] = read(mapped.data)

    if path not in card.remembered:
        load()
    if path not in card.remembered:
        card.remembered[path] = read(memoryview(data := make()))
        with suppress(OSError):  # A read-only result only has to do this again.
            # A result from elsewhere might have links here.
            if not (path.parent.is_symlink() or card.whole.index.derived.is_symlink()):
                write_atomically(path, data)
                if len(data) > _MOST_BYTES_IN_MEMORY:
                    load()
    return cast(T, card.remembered[path])


def is_kept(card: Card, name: str) -> bool:
    """Returns whether `kept` has something under this name, in memory or in a file."""
    return (path := card.index.derived / name) in card.remembered or path.exists()
