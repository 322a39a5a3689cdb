"""Lets a reader ask that nothing be deleted from a store for a while.

A lease is an empty file, whose name has the time at which it lapses. A killed reader leaves one.
"""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from cardprof.store.place import Place, StoreError
from cardprof.store.times import now_ms

_FOLDER, _LENGTH_MS = "leases", 3600_000


@contextmanager
def held(place: Place, is_required: bool = False) -> Iterator[None]:
    """Holds a lease. Unless it `is_required`, one who may only read goes on without."""
    name = f"{_FOLDER}/{now_ms() + _LENGTH_MS:013}-{secrets.token_hex(8)}"
    with suppress(*() if is_required else (StoreError,)):
        place.write(name, b"")
    try:
        yield
    finally:
        with suppress(StoreError):
            place.delete(name)


def check_writable(place: Place) -> None:
    with held(place, is_required=True):
        pass


def is_any_held(place: Place) -> bool:
    """Also removes the leases that have lapsed."""
    names = [name for name in place.listed(_FOLDER) if not name.startswith(f"{_FOLDER}/.")]
    lapsed = [name for name in names if name < f"{_FOLDER}/{now_ms():013}"]
    for name in lapsed:
        place.delete(name)
    return len(lapsed) < len(names)
