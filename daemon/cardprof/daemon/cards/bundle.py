"""The agent's bundle, as deploy/build_bundle.py writes it: a zip that installs itself."""

import io
import zipfile
from pathlib import Path

import msgspec
from msgspec import Struct

from cardprof.common.errors import CardprofError

_FORMAT = 1
_BUILD = "`deploy/build_bundle.py`"
_DEBIAN_NAMES = {"x86_64": "amd64", "aarch64": "arm64"}


class _Manifest(Struct):
    format: int
    version: str = ""
    targets: dict[str, list[str]] = {}  # From "MACHINE PYTHON" to its wheels.


class Bundle:
    """A bundle's file. Opening it checks that this release can install it."""

    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            with zipfile.ZipFile(path) as archive:
                self._manifest = msgspec.json.decode(archive.read("manifest.json"), type=_Manifest)
        except (zipfile.BadZipFile, KeyError, msgspec.DecodeError):
            raise self._damaged() from None
        if self._manifest.format != _FORMAT:
            raise CardprofError(f"{path} is of another release; build one with this one's {_BUILD}")

    def cut_for(self, machine: str, python: str) -> bytes:
        """Returns a copy of the bundle with only the wheels for this machine and Python."""
        if machine not in _DEBIAN_NAMES:
            raise CardprofError(f"the card is {machine}, but the agent runs on x86_64 and aarch64")
        if not (wheels := self._manifest.targets.get(f"{machine} {python}")):
            raise CardprofError(
                f"{self._path} has nothing for {machine} with Python {python}; build one with "
                f"`deploy/build_bundle.py --arch {_DEBIAN_NAMES[machine]} --python {python}`"
            )
        content = io.BytesIO()
        try:
            with zipfile.ZipFile(self._path) as whole, zipfile.ZipFile(content, "w") as part:
                common = [name for name in whole.namelist() if not name.startswith("wheels/")]
                for name in (*common, *wheels):
                    part.writestr(name, whole.read(name))
        except (zipfile.BadZipFile, KeyError):
            raise self._damaged() from None
        return content.getvalue()

    def _damaged(self) -> CardprofError:
        return CardprofError(f"{self._path} is not a whole agent bundle; build one with {_BUILD}")
