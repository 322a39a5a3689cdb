"""Keeps the host's cache within its limit, without dropping a file that a result depends on.

A binary that came from a card may exist only in the cache. So each result has a *reference* there,
which lists its modules. A reference lives as long as the result is at its path, or has a hard link
to the reference, which follows the result when it is renamed.
"""

import fcntl
import hashlib
import os
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from cardprof.common.atomic import write_atomically
from cardprof.common.errors import CardprofError
from cardprof.common.private import FOLDER_MODE, make_private_folder, open_private
from cardprof.host import cache_layout
from cardprof.host.cache_layout import FETCHED, INDEXES, REFERENCES
from cardprof.results.folder import ResultFolder
from cardprof.results.layout import FOUND

_DAY_S = 24 * 3600
# A result that is missing may have moved to another disk. Opening it there renews its reference.
GRACE_S = 30 * _DAY_S
# A session has no reference until it ends, and a new folder is not yet held.
_SPARED_S = {FETCHED: _DAY_S}
_SPARED_BY_DEFAULT_S = 10
_BLOCK_BYTES = 4096
_IN_USE = ".in-use"


class _Reference(Struct):
    path: bytes
    session: str
    identities: list[str]


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def _key(folder: ResultFolder) -> str:
    return _digest(os.fsencode(folder.path.absolute()) + b"\0" + folder.manifest.session.encode())


def place_for_indexes(cache: Path, folder: ResultFolder) -> Path:
    """Returns where a result's indexes are if they cannot be in the result."""
    return cache / INDEXES / _key(folder)


def place_of_index_8(cache: Path, folder: ResultFolder, card: int) -> Path:
    """Returns where such an index was when indexes had version 8."""
    key = os.fsencode(folder.index(card).absolute()) + folder.manifest.session.encode()
    return cache / INDEXES / _digest(key)


@contextmanager
def holding(entry: Path) -> Iterator[bool]:
    """Keeps an unpacked archive or a folder of indexes from being dropped.

    Yields whether the entry is new to the cache.
    """
    make_private_folder(entry)
    is_new = not (entry / _IN_USE).exists()
    with open_private(entry / _IN_USE, "ab") as file:
        fcntl.flock(file, fcntl.LOCK_SH)
        os.utime(entry)
        yield is_new


def has_reference(cache: Path, folder: ResultFolder) -> bool:
    """Returns whether the result has a whole reference. A damaged one protects nothing."""
    with suppress(OSError, msgspec.DecodeError):
        msgspec.msgpack.decode((cache / REFERENCES / _key(folder)).read_bytes(), type=_Reference)
        return True
    return False


def refer(cache: Path, folder: ResultFolder, identities: Iterable[str]) -> None:
    """Records that the result depends on the cached files of these builds."""
    path = cache / REFERENCES / _key(folder)
    where = os.fsencode(folder.path.absolute())
    reference = _Reference(where, folder.manifest.session, sorted(set(identities)))
    with suppress(OSError):  # The cache is read-only, or the result is or lies on another disk.
        write_atomically(path, msgspec.msgpack.encode(reference), durable=True)
        link = folder.path / FOUND / f"reference-{_digest(os.fsencode(cache.absolute()))[:8]}"
        if not link.parent.is_symlink():
            make_private_folder(link.parent)
            link.unlink(missing_ok=True)
            link.hardlink_to(path)


def drop_reference(cache: Path, folder: ResultFolder) -> None:
    """Records that the result was deleted."""
    (cache / REFERENCES / _key(folder)).unlink(missing_ok=True)


def tidy(cache: Path) -> None:
    """Makes the cache private, and trims it to the limit that its configuration gives."""
    from cardprof.host.settings import cache_limit_bytes  # Reading YAML is slow to start.

    with suppress(OSError):
        cache.chmod(FOLDER_MODE)  # Earlier versions made it readable for all.
    # With a mistake in the configuration the limit is unknown. Other commands report that.
    with suppress(OSError, CardprofError):
        trim(cache, cache_limit_bytes(cache))


def trim(cache: Path, limit_bytes: float) -> None:
    """Drops what was used longest ago until the limit is met, or all the rest is needed."""
    entries = []
    for part in cache_layout.DROPPABLE:
        for entry in (cache / part).glob("*"):
            with suppress(FileNotFoundError):
                entries.append((entry.stat().st_mtime, _size(entry), entry))
    excess = sum(size for _, size, _ in entries) - limit_bytes
    excess += _size(cache / cache_layout.UNREFERENCED)
    with suppress(FileNotFoundError):
        excess += _BLOCK_BYTES * len(os.listdir(cache / REFERENCES))
    if excess <= 0:
        return
    needed = {cache / FETCHED / cache_layout.name_for(build) for build in _referenced(cache)}
    for used_s, size, entry in sorted(entries):
        is_recent = time.time() - used_s < _SPARED_S.get(entry.parent.name, _SPARED_BY_DEFAULT_S)
        if excess > 0 and not is_recent and entry not in needed and _try_to_drop(entry):
            excess -= size


def _size(path: Path) -> int:
    if path.is_file():
        return path.stat().st_size
    size = 0
    for parent, _, names in os.walk(path):
        for name in names:
            with suppress(FileNotFoundError):
                size += os.lstat(os.path.join(parent, name)).st_size
    return size


def _try_to_drop(entry: Path) -> bool:
    """Removes the entry unless a process holds it, and returns whether it did."""
    with suppress(OSError), ExitStack() as locks:
        if not entry.is_dir():
            entry.unlink()
            return True
        if (entry / _IN_USE).exists():
            file = locks.enter_context((entry / _IN_USE).open("rb"))
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        # Under its name, nobody may find half of it.
        shutil.rmtree(entry.rename(entry.with_name(f".dropped-{os.getpid()}-{entry.name}")))
        return True
    return False


def _referenced(cache: Path) -> Iterator[str]:
    """Yields the builds that live references list, and removes the references that have lapsed."""
    for path in (cache / REFERENCES).glob("[0-9a-f]*"):
        with suppress(FileNotFoundError, msgspec.DecodeError):
            reference = msgspec.msgpack.decode(path.read_bytes(), type=_Reference)
            missed = path.with_name(f"missed-{path.name}")
            if path.stat().st_nlink > 1 or _is_at_its_path(reference):
                missed.unlink(missing_ok=True)
            elif not missed.exists():
                write_atomically(missed, b"")
            elif time.time() - missed.stat().st_mtime > GRACE_S:
                path.unlink()
                missed.unlink()
                continue
            yield from reference.identities


def _is_at_its_path(reference: _Reference) -> bool:
    path = Path(os.fsdecode(reference.path))
    try:
        return ResultFolder.open(path).manifest.session == reference.session
    except CardprofError:
        return os.path.exists(path / FOUND)  # It may be damaged, or of a newer format.
