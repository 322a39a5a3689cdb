"""Keeps the files of `record --send`, and lays them out in a fresh working directory."""

import os
import re
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import groupby
from pathlib import Path

import zstandard

from cardprof.agent.processes.users import User, acting_as
from cardprof.common.errors import CardprofError
from cardprof.common.text import counted, text
from cardprof.proto.agent_pb2 import SentFile, SentPart

_HASH = re.compile(r"[0-9a-f]{64}")
_KEPT_S, _IN_USE_S = 7 * 24 * 3600, 3600


class SentFiles:
    """The contents that hosts have sent, by their hashes. Only the agent can read them."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def path(self, sha256: str) -> Path:
        if not _HASH.fullmatch(sha256):
            raise CardprofError(f"{sha256!r} is not a SHA-256 hash")
        return self._folder / sha256

    def missing(self, hashes: Iterable[str], limit_bytes: int) -> list[str]:
        """Returns the hashes whose contents must be sent, and makes room for them."""
        self._folder.mkdir(0o700, exist_ok=True)
        absent = []
        for sha256 in hashes:
            try:
                os.utime(self.path(sha256))
            except FileNotFoundError:
                absent.append(sha256)
        with suppress(FileNotFoundError):  # Another host's call is at it too.
            self._trim(limit_bytes)
        return absent

    def _trim(self, limit_bytes: int) -> None:
        states = {path: path.stat() for path in self._folder.iterdir()}
        for path, state in sorted(states.items(), key=lambda pair: -pair[1].st_mtime):
            limit_bytes -= state.st_size
            if time.time() - state.st_mtime > (_IN_USE_S if limit_bytes < 0 else _KEPT_S):
                path.unlink()

    def store(self, parts: Iterable[SentPart]) -> None:
        import hashlib  # OpenSSL adds megabytes to the agent, and few sessions send files.

        for sha256, of_one in groupby(parts, lambda part: part.sha256):
            with tempfile.NamedTemporaryFile(dir=self._folder) as file:
                with zstandard.ZstdDecompressor().stream_writer(file, closefd=False) as writer:
                    for part in of_one:
                        writer.write(part.data)
                file.flush()
                with open(file.name, "rb") as stored:
                    if hashlib.file_digest(stored, "sha256").hexdigest() != sha256:
                        raise CardprofError("a file changed while it was being sent; record again")
                os.fsync(file.fileno())
                with suppress(FileExistsError):
                    os.link(file.name, self.path(sha256))


class WorkingDirectory:
    """A new folder of the program's user, with copies of the sent files.

    Closing it removes those that the program left unchanged, and keeps all that it wrote.
    """

    def __init__(self, parent: bytes, user: User, note: Callable[[str], None]) -> None:
        self._user, self._note = user, note
        self._made: dict[bytes, tuple[int, int] | None] = {}  # None stands for a folder.
        self.is_in_use = False  # Whether processes of the program have outlived the session.
        try:
            with acting_as(user):
                self.path = tempfile.mkdtemp(prefix=b"cardprof-run-", dir=parent)
        except OSError as error:
            raise CardprofError(
                f"--send cannot make a folder in {text(parent)}: {error.strerror}; set "
                "`directory` in the card's agent.yaml"
            ) from None

    def fill(self, files: Sequence[SentFile], store: SentFiles) -> None:
        for file in files:
            if {b"", b".", b".."} & set(file.path.split(b"/")) or b"\0" in file.path:
                raise CardprofError(f"{text(file.path)!r} is not a path within a folder")
            try:
                self._add(os.path.join(self.path, file.path), file, store)
            except OSError as error:
                raise CardprofError(
                    f"cannot copy {text(file.path)} into {text(self.path)}: {error.strerror}"
                ) from None

    def _add(self, path: bytes, file: SentFile, store: SentFiles) -> None:
        if not file.sha256:
            with acting_as(self._user):
                os.mkdir(path)
            self._made[path] = None
            return
        with open(store.path(file.sha256), "rb") as source, acting_as(self._user):
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
            try:
                with open(
                    os.open(path, flags, 0o700 if file.is_executable else 0o600), "wb"
                ) as new:
                    shutil.copyfileobj(source, new)
                os.utime(path, ns=(file.modified_ns, file.modified_ns))  # For make.
            finally:
                self._made[path] = _version(path)

    def close(self) -> None:
        with acting_as(self._user):
            for path, version in () if self.is_in_use else reversed(self._made.items()):
                with suppress(OSError):
                    if version is None:
                        os.rmdir(path)
                    elif version == _version(path):
                        os.unlink(path)
            with suppress(OSError):
                os.rmdir(self.path)
            count = sum(len(names) for _, _, names in os.walk(self.path))
        if count and not self.is_in_use:
            self._note(
                f"The program left {counted(count, 'file')} in {text(self.path)} on the card."
            )


def _version(path: bytes) -> tuple[int, int]:
    state = os.lstat(path)
    return state.st_size, state.st_mtime_ns
