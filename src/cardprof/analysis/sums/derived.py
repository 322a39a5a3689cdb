"""What is worked out once from an index, and kept beside it for later questions."""

from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar, cast

import msgspec
import numpy as np

from cardprof.common.atomic import write_atomically
from cardprof.results.result import Card

T = TypeVar("T")


def kept(card: Card, name: str, make: Callable[[], bytes], read: Callable[[memoryview], T]) -> T:
    """Returns `read` of the bytes that are cached under `name`, and makes them if need be.

    `read` raises ValueError if the bytes do not fit the index, and they are made again.
    """
    path = card.index.derived / name
    if path not in card.remembered:
        with suppress(OSError, ValueError, msgspec.DecodeError):
            card.remembered[path] = read(np.memmap(path, mode="r").data)
    if path not in card.remembered:
        card.remembered[path] = read(memoryview(data := make()))
        with suppress(OSError):  # A read-only result only has to do this again.
            # A result from elsewhere might have links here.
            if not (path.parent.is_symlink() or card.whole.index.derived.is_symlink()):
                write_atomically(path, data)
    return cast(T, card.remembered[path])
