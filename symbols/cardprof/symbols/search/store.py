"""Folders of binaries kept by identity: a result's own files, and the host's cache."""

import hashlib
import os
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from cardprof.common.errors import DamagedFile
from cardprof.common.private import make_private_folder
from cardprof.host.cache_layout import DIRECTORIES, DOWNLOADS, FETCHED, UNREFERENCED, name_for
from cardprof.symbols.elf.elf_file import ElfFile

MAX_FILE_BYTES = 8 << 30
KALLSYMS = "kallsyms"  # The identity under which a card sends that listing.


class ResultFiles:
    """What was recorded into a result because it may exist nowhere else."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def path(self, identity: str) -> Path:
        return self.folder / name_for(identity)

    def kallsyms(self) -> bytes:
        """Returns the card's list of Linux's symbols, which is empty if it sent none."""
        path = self.path(KALLSYMS)
        return path.read_bytes() if path.exists() else b""

    def mapped_dumps(self) -> set[bytes]:
        """Returns the names of the jitdumps that the recorded processes mapped."""
        return set()

    def write(self, identity: str, offset: int, data: bytes) -> None:
        """Adds a part to a file. A part at offset 0 starts the file anew."""
        path = self.path(identity)
        if offset and (
            offset > MAX_FILE_BYTES or not path.exists() or path.stat().st_size != offset
        ):
            return  # An earlier part is missing. The search will find the file truncated.
        self.folder.mkdir(exist_ok=True)
        with path.open("ab" if offset else "wb") as file:
            file.write(data)


class Cache:
    """The binaries that came from cards and servers.

    One build can have several files (stripped, whole, debug), each named by its content.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.directory_indexes = folder / DIRECTORIES

    def files(self, identity: str) -> list[Path]:
        """Returns the files of that build, which then count as used."""
        files = []
        for part in (UNREFERENCED, FETCHED, DOWNLOADS):
            folder = self.folder / part / name_for(identity)
            with suppress(OSError):
                files += sorted(folder.iterdir())
                os.utime(folder)
        return files

    def content_hashes(self) -> list[str]:
        """Returns the names of the files that stay for as long as a result needs them."""
        parts = (self.folder / UNREFERENCED, self.folder / FETCHED)
        return [path.name for part in parts for path in part.glob("[0-9a-f]*/[0-9a-f]*")]

    def has(self, identity: str, size: int) -> bool:
        """Returns whether a file of that build and size stays for as long as a result needs it."""
        lasting = (p for p in self.files(identity) if p.parent.parent.name != DOWNLOADS)
        return any(path.stat().st_size == size for path in lasting)

    def add(
        self, identity: str, parts: Iterable[bytes], is_checked: bool = True, under: str = FETCHED
    ) -> Path:
        """Stores a file, and returns its path.

        If `is_checked`, it raises DamagedFile unless the content is of that build. A search checks
        every file again in any case.
        """
        folder = self.folder / under / name_for(identity)
        make_private_folder(folder.parent)
        digest = hashlib.blake2b(digest_size=16)
        with tempfile.NamedTemporaryFile(dir=folder.parent, prefix=".") as draft:
            for part in parts:
                digest.update(part)
                draft.write(part)
                if draft.tell() > MAX_FILE_BYTES:
                    raise DamagedFile(f"it is larger than the limit of {MAX_FILE_BYTES >> 30} GiB")
            draft.flush()
            if (found := ElfFile(Path(draft.name)).identity) != identity and is_checked:
                raise DamagedFile(f"it is {found}, not {identity}")
            make_private_folder(folder)
            path = folder / digest.hexdigest()
            with suppress(FileExistsError):
                os.link(draft.name, path)
        return path
