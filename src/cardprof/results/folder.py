"""A result's folder and its manifest. docs/reference/result-format.md describes them."""

import fcntl
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct, field

from cardprof.common.atomic import write_atomically
from cardprof.common.errors import CardprofError
from cardprof.common.private import FILE_MODE, FOLDER_MODE
from cardprof.common.ranks import MOST_RANKS
from cardprof.host.search_settings import SearchDir, SearchSettings
from cardprof.results import rank_parts
from cardprof.results.layout import ATTACHED, FOUND, INDEX, MANIFEST, RANKS, RAW

FORMAT = 2


class CardEntry(Struct, omit_defaults=True):
    """What the manifest says of one card."""

    name: str
    problem: str = ""  # What the host knows of why this card's data is missing or ends early.
    # Only if the host's disk filled up: for each event, all samples lost there or on the card.
    lost: list[int] = []
    rank: int | None = None  # If it was recorded by one rank of a job.


class Job(Struct):
    """A parallel job whose ranks each ran `record`."""

    launcher: str
    size: Annotated[int, Meta(ge=1, le=MOST_RANKS)]
    key: str  # Its ranks have the same, and other jobs have another.


class Manifest(Struct):
    """The content of result.json."""

    format: int
    session: str
    cards: list[CardEntry]
    created: datetime = field(default_factory=lambda: datetime.now(UTC))
    owner: str = ""  # The daemon's user who started it.
    is_recording: bool = False
    exit_status: int = 0
    samples: int = 0
    unnamed_samples: int = 0
    search: SearchSettings = field(default_factory=SearchSettings)
    job: Job | None = None
    is_on_wall_clocks: bool = False  # No one host has timed its cards' clocks.
    host_status: int = 0  # That of the command of --while, unless the user stopped it.

    def as_json(self) -> bytes:
        return msgspec.json.format(msgspec.json.encode(self)) + b"\n"


class _Version(Struct):
    format: int


def _set_mode(folder: Path, mode: int) -> None:
    with suppress(PermissionError):  # In another user's folder, what we write is still private.
        folder.chmod(mode)


def _is_inside(path: Path, folder: Path) -> bool:
    """Returns whether a file exists, and no link leads from the folder to it."""
    return path.is_file() and path.resolve() == folder.resolve() / path.relative_to(folder)


class ResultFolder:
    """The paths and the manifest of a result. Opening one reads no samples."""

    def __init__(self, path: Path, manifest: Manifest, archive: Path | None = None) -> None:
        """If `archive` is given, `path` is the cache's unpacked copy of that archive."""
        self.path, self.manifest, self.archive = path, manifest, archive
        self.running_ranks: list[int] = []
        self._parts: list[Path] | None = None  # For each card, if the ranks have a folder each.

    @property
    def search(self) -> SearchSettings:
        """The settings that the result remembers, and then the files that are attached to it."""
        attached = self.path.absolute() / ATTACHED
        if attached.is_dir():
            return self.manifest.search.then(SearchSettings((SearchDir(str(attached)),)))
        return self.manifest.search

    @staticmethod
    def check_unused(path: Path) -> None:
        """Raises CardprofError unless a result can be made here. An empty folder will do."""
        if os.path.lexists(path) and not (path.is_dir() and not any(path.iterdir())):
            raise CardprofError(
                f"{path} already exists, and is never overwritten; choose another -o"
            )
        nearest = next(folder for folder in (path, *path.absolute().parents) if folder.exists())
        if not nearest.is_dir() or not os.access(nearest, os.W_OK):
            raise CardprofError(
                f"cannot create {path}: {nearest} is not a writable folder; choose another -o"
            )

    @staticmethod
    @contextmanager
    def claimed(path: Path) -> Iterator[None]:
        """Makes the folder, for its owner alone. If what follows fails, it leaves no trace."""
        ResultFolder.check_unused(path)
        earlier_mode = stat.S_IMODE(path.stat().st_mode) if path.exists() else None
        path.mkdir(FOLDER_MODE, parents=True, exist_ok=True)
        (path / RAW).mkdir(FOLDER_MODE)  # Of two that race for the folder, one fails here.
        try:
            _set_mode(path, FOLDER_MODE)
            (path / INDEX).mkdir(FOLDER_MODE)
            yield
        except BaseException:
            for entry in path.iterdir():
                if entry.is_dir():
                    shutil.rmtree(entry)
                else:
                    entry.unlink()
            if earlier_mode is None:
                path.rmdir()
            else:
                _set_mode(path, earlier_mode)
            raise

    @classmethod
    def open(cls, path: Path, archive: Path | None = None) -> "ResultFolder":
        folder = cls(path, cls.manifest_in(path, archive), archive)
        if folder.manifest.job and (path / RANKS).is_dir():
            folder._add_ranks()
        return folder

    @staticmethod
    def manifest_in(path: Path, archive: Path | None = None) -> Manifest:
        try:
            content = (path / MANIFEST).read_bytes()
            if (found := msgspec.json.decode(content, type=_Version).format) > FORMAT:
                raise CardprofError(
                    f"{archive or path} is in result format {found}, and this cardprof reads up "
                    f"to {FORMAT}; upgrade it"
                )
            return msgspec.json.decode(content, type=Manifest)
        except NotADirectoryError:
            raise CardprofError(
                f"{path} is a file, not a result; `cardprof import` reads perf.data"
            ) from None
        except FileNotFoundError:
            what = f"is not a result: it has no {MANIFEST}" if path.exists() else "does not exist"
            raise CardprofError(f"{path} {what}; `cardprof record -o DIR` makes a result") from None
        except OSError as error:
            raise CardprofError(f"cannot read {path}: {error.strerror}") from None
        except (msgspec.DecodeError, UnicodeError) as error:
            raise CardprofError(f"{(archive or path) / MANIFEST} is damaged: {error}") from None

    def _add_ranks(self) -> None:
        """Takes the parts of the ranks that have ended for the result's cards."""
        whole, self._parts = self.manifest, []
        whole.cards, whole.samples, whole.unnamed_samples, whole.exit_status = [], 0, 0, 0
        for rank in rank_parts.claimed_ranks(self.path):
            part, manifest = rank_parts.part_of(self.path, rank), None
            with suppress(CardprofError):  # It has not begun, and a note names it as absent.
                manifest = self.manifest_in(part)
            if rank_parts.is_running(self.path, rank, bool(manifest and manifest.is_recording)):
                self.running_ranks.append(rank)
            elif manifest and manifest.cards and _is_inside(part / RAW / "0.chunks", self.path):
                entry = manifest.cards[0]
                whole.cards.append(msgspec.structs.replace(entry, name=f"rank{rank}", rank=rank))
                whole.samples += manifest.samples
                whole.unnamed_samples += manifest.unnamed_samples
                whole.exit_status = whole.exit_status or manifest.exit_status
                self._parts.append(part)

    def save(self) -> None:
        """Writes the manifest. Use `changing` if another process may have the result open."""
        path = self.path / MANIFEST
        # The owner may have shared the result.
        mode = stat.S_IMODE(path.stat().st_mode) if path.exists() else FILE_MODE
        write_atomically(path, self.manifest.as_json(), mode, durable=True)

    def reload(self) -> None:
        """Reads into the manifest what other processes have saved since it was opened."""
        current = self.manifest_in(self.path, self.archive)
        for name in Manifest.__struct_fields__ if self._parts is None else ("search",):
            if getattr(self.manifest, name) != getattr(current, name):
                setattr(self.manifest, name, getattr(current, name))

    @contextmanager
    def changing(self) -> Iterator[Manifest]:
        """Locks the result, yields its current manifest to be changed, and saves that."""
        with self.locked():
            self.reload()
            yield self.manifest
            self.save()

    def raw(self, card: int) -> Path:
        return self._place(RAW, card).with_suffix(".chunks")

    def clock(self, card: int) -> Path:
        return self._place(RAW, card).with_suffix(".clock")

    def index(self, card: int) -> Path:
        return self._place(INDEX, card)

    def found(self, card: int) -> Path | None:
        """Returns the folder for what searches found.

        Returns None if that is a link, which a result from elsewhere may aim anywhere.
        """
        path = self._place(FOUND, card)
        return None if os.path.islink(path) or os.path.islink(path.parent) else path

    def _place(self, kind: str, card: int) -> Path:
        if self._parts is None:
            return self.path / kind / str(card)
        return self._parts[card] / kind / "0"

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Takes the lock that writing the index needs. A daemon holds it for a whole session."""
        descriptor = os.open(self.path, os.O_RDONLY | os.O_DIRECTORY)
        try:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                if self.manifest.is_recording:
                    raise CardprofError(
                        f"{self.path} is still being recorded; wait for it to end"
                    ) from None
                fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            with suppress(OSError):
                self._hand_back(descriptor)
            os.close(descriptor)

    @staticmethod
    def _hand_back(descriptor: int) -> None:
        """Gives what root wrote into a user's result to that user, who could not read it."""
        data = RANKS if os.access(RANKS, os.F_OK, dir_fd=descriptor) else RAW
        raw = os.stat(data, dir_fd=descriptor, follow_symlinks=False)
        if os.geteuid() or not raw.st_uid:
            return
        # The user can put links here, so none is followed, and no file with another name is taken.
        for _, _, names, folder in os.fwalk(dir_fd=descriptor):
            for name in (".", *names):
                opened = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=folder)
                try:
                    state = os.fstat(opened)
                    is_plain = stat.S_ISREG(state.st_mode) and state.st_nlink == 1
                    is_top = os.path.samestat(state, os.fstat(descriptor))
                    if not state.st_uid and (is_plain or name == ".") and not is_top:
                        os.chown(f"/proc/self/fd/{opened}", raw.st_uid, raw.st_gid)
                finally:
                    os.close(opened)
