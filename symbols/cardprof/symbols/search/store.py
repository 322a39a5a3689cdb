"""Folders of binaries kept by identity: a result's own files, and the host's cache."""

import hashlib
import os
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from cardprof.common.errors import DamagedFile
from cardprof.common.private import make_private_folder
from cardprof.symbols.elf.elf_file import ElfFile

MAX_FILE_BYTES = 8 << 30


def _digest(identity: str) -> str:
    """A card chose the identity, so it is never itself a file name."""
    return hashlib.sha256(identity.encode()).hexdigest()[:32]


class OwnFiles:
    """What was recorded into a result because it may exist nowhere else."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def path(self, identity: str) -> Path:
        return self.folder / _digest(identity)

    def write(self, identity: str, offset: int, data: bytes) -> None:
        path = self.path(identity)
        if offset and (
            offset > MAX_FILE_BYTES or not path.exists() or path.stat().st_size != offset
        ):
            return  # An earlier part is missing. The search will find the file truncated.
        self.folder.mkdir(exist_ok=True)
        with path.open("ab" if offset else "wb") as file:
            file.write(data)


class Cache:
    """One build can have several files (stripped, whole, debug), each named by its content."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.directory_indexes = folder / "directories"

    def files(self, identity: str) -> list[Path]:
        return sorted((self.folder / "binaries" / _digest(identity)).glob("[0-9a-f]*"))

    def content_hashes(self) -> list[str]:
        return [path.name for path in self.folder.glob("binaries/*/[0-9a-f]*")]

    def has(self, identity: str, size: int) -> bool:
        return any(path.stat().st_size == size for path in self.files(identity))

    def add(self, identity: str, parts: Iterable[bytes], is_checked: bool = True) -> Path:
        """Raises DamagedFile unless the content is that build. The search checks again anyway."""
        folder = self.folder / "binaries" / _digest(identity)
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
