"""The host's notes of which cards still hold a spool, and for which result.

A claim is a folder in the host's state, named after its session. Whoever runs the session keeps
that folder locked, so a claim that can be locked belongs to nobody who is alive.
"""

import fcntl
import logging
import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from cardprof.common.atomic import write_atomically
from cardprof.common.errors import CardprofError
from cardprof.common.private import make_private_folder
from cardprof.results.folder import ResultFolder
from cardprof.results.layout import MANIFEST

log = logging.getLogger(__name__)

_FILE = "claim.json"


class Terms(Struct):
    """What a claim says."""

    result: bytes  # Its absolute path.
    unread: list[str]  # The cards whose spools may have data that the result lacks.
    spent: list[str] = []  # The cards whose spools only need to be released.
    is_resumable: bool = False  # Otherwise the session is an orphan once the claim is unlocked.
    client_patience_s: float | None = None  # None for a detached session.
    # The cards of `unread` whose sessions were ended as the result was missing, with the time.
    missed_s: dict[str, float] = {}


class Claim:
    """One session's claim, which stays locked until it is closed."""

    def __init__(self, folder: Path, lock: int, terms: Terms) -> None:
        self.session, self.terms = folder.name, terms
        self._folder, self._lock = folder, lock

    @property
    def result(self) -> Path:
        return Path(os.fsdecode(self.terms.result))

    def find_result(self) -> ResultFolder | None:
        """Returns the session's result, also if it was renamed within its parent folder.

        Returns None if it is gone, and raises if it is there but cannot be read.
        """
        if (self.result / MANIFEST).exists():
            folder = ResultFolder.open(self.result)
            if folder.manifest.session == self.session:
                return folder
        for path in self.result.parent.glob("*/"):
            with suppress(CardprofError):
                if (folder := ResultFolder.open(path)).manifest.session == self.session:
                    return folder
        return None

    def save(self) -> None:
        """Stores the terms, or deletes the claim if no card holds a spool any more."""
        if self.terms.unread or self.terms.spent:
            write_atomically(self._folder / _FILE, msgspec.json.encode(self.terms), durable=True)
        else:
            shutil.rmtree(self._folder, ignore_errors=True)

    def close(self) -> None:
        if self._lock >= 0:
            os.close(self._lock)
            self._lock = -1


class Claims:
    """All the claims in a host's state folder."""

    def __init__(self, state: Path) -> None:
        self._folder = state / "claims"

    def __contains__(self, session: str) -> bool:
        return (self._folder / session / _FILE).exists()

    def create(self, session: str, terms: Terms) -> Claim:
        make_private_folder(folder := self._folder / session)
        lock = os.open(folder, os.O_RDONLY)
        claim = Claim(folder, lock, terms)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX)
            claim.save()
        except OSError:
            claim.close()
            raise
        return claim

    def take_unowned(self) -> Iterator[Claim]:
        """Locks and yields each claim that nobody holds, oldest first. The caller closes them."""
        for folder in sorted(self._folder.glob("*")):
            lock = -1
            try:
                lock = os.open(folder, os.O_RDONLY)
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                terms = msgspec.json.decode((folder / _FILE).read_bytes(), type=Terms)
            except (OSError, msgspec.DecodeError) as error:
                if not isinstance(error, BlockingIOError | FileNotFoundError):
                    log.warning("cannot read the claim %s (%s); delete it", folder, error)
                if lock >= 0:
                    os.close(lock)
            else:
                yield Claim(folder, lock, terms)
