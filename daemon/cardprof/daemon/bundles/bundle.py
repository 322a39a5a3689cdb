"""A bundle's file, and the manifest that is its first member."""

import tarfile
import zlib
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from cardprof.common.errors import CardprofError

FORMAT = 2
MANIFEST = "bundle.json"
MACHINES = {"amd64": "x86_64", "arm64": "aarch64"}  # Debian's names, and Linux's.
_LARGEST_MANIFEST = 4096


class Manifest(Struct):
    format: int
    version: str
    architecture: str
    stamp: Annotated[str, Meta(pattern=r"^[0-9a-f]{16}\Z")]


def architecture_of(machine: str, place: str) -> str:
    """Returns the bundle's name for what `uname -m` printed on the card at `place`."""
    if found := next((name for name, known in MACHINES.items() if known == machine), None):
        return found
    raise CardprofError(f"{place} is {machine}, but the agent runs on x86_64 and aarch64")


class Bundle:
    """A bundle's file. Opening it checks that this release can use it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            with tarfile.open(path, "r:gz") as archive:
                first = archive.next()
                content = archive.extractfile(first) if first and first.isfile() else None
                data = content.read(_LARGEST_MANIFEST) if content else b""
            self.manifest = msgspec.json.decode(data, type=Manifest)
        except (tarfile.TarError, EOFError, zlib.error, msgspec.DecodeError):
            raise CardprofError(
                f"{path} is not a bundle of this release; write one with `cardprof card bundle`"
            ) from None
        if self.manifest.format != FORMAT:
            raise CardprofError(
                f"{path} is of another release; write one with this one's `cardprof card bundle`"
            )

    def check_architecture(self, architecture: str, place: str) -> None:
        if architecture != self.manifest.architecture:
            raise CardprofError(
                f"{self.path} is for {self.manifest.architecture}, but {place} needs the one from "
                f"`cardprof card bundle --arch {architecture}`"
            )
