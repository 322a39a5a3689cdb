"""Fetches a bundle's pinned parts, each with its registry's own client and checked by its hash."""

import hashlib
import json
import logging
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from cardprof.common.errors import CardprofError
from cardprof.common.native import native_path

log = logging.getLogger(__name__)

PYTHON = "3.12"
_WITHOUT_INTERNET = (
    "on a host without internet, use a file from `cardprof card bundle` through --bundle or "
    "CARDPROF_BUNDLE"
)
_PIP_FLAGS = (
    "--quiet", "--require-hashes", "--no-deps", "--only-binary=:all:", "--no-compile", "--no-user",
    "--disable-pip-version-check",
)  # fmt: skip
# It runs in a process of its own, since the client is one of the tools, and not a dependency.
_FETCH_FROM_CONDA_FORGE = """\
import asyncio, os, pathlib, sys
sys.path.insert(0, sys.argv[1])
from rattler import Channel
from rattler.networking import Client
from rattler.package_streaming import download_and_extract
async def fetch():
    client, channel = Client.default_client(), Channel("conda-forge").base_url.rstrip("/")
    for path, wanted in (word.split("=") for word in sys.argv[3:]):
        folder = pathlib.Path(sys.argv[2], pathlib.Path(path).stem)
        found, _ = await download_and_extract(client, f"{channel}/{path}", folder)
        if found.hex() != wanted:
            return f"{path} does not have the hash that it was pinned with"
if problem := asyncio.run(fetch()):
    print(problem, file=sys.stderr, flush=True)
os._exit(bool(problem))  # The client's threads can crash a Python that shuts down.
"""


def sources() -> Path:
    """Returns the installed copy of the checkout's files from which a bundle is built."""
    return Path(native_path("source"))


def run(
    command: Sequence[str | Path],
    failure: str,
    advice: str,
    environment: dict[str, str] | None = None,
) -> None:
    """Runs a step of the build. Its output goes to the log, and its last line into any error."""
    done = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", env=environment
    )
    log.debug("%s wrote:\n%s%s", command[0], done.stdout, done.stderr)
    if done.returncode:
        said = (done.stderr.strip() or done.stdout.strip()).rpartition("\n")[2].strip()
        raise CardprofError(f"{failure} ({said}); {advice}")


class Parts:
    """The parts, unpacked in a folder that the caller has locked."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._pins = folder, sources() / "deploy/bundle"

    def tools(self) -> Path:
        """Returns a folder with the packages ziglang, cmake, ninja and rattler, for this host."""
        pins = self._pins / "tools.txt"
        return self._kept("tools", pins, lambda folder: _install(pins, folder))

    def libraries(self, machine: str) -> Path:
        """Returns a folder with the Python packages that the agent imports."""
        pins = self._pins / "libraries.txt"
        target = f"--platform=manylinux2014_{machine}", f"--python-version={PYTHON}"
        return self._kept(f"libraries-{machine}", pins, lambda new: _install(pins, new, *target))

    def python(self, machine: str) -> Path:
        """Returns a folder with a folder for each package of the portable Python."""
        pins = self._pins / "python.json"
        packages = map("=".join, json.loads(pins.read_bytes())[machine].items())

        def fetch(folder: Path) -> None:
            run(
                [sys.executable, "-Ic", _FETCH_FROM_CONDA_FORGE, self.tools(), folder, *packages],
                failure="cannot fetch the agent's Python from conda-forge",
                advice=_WITHOUT_INTERNET,
            )

        return self._kept(f"python-{machine}", pins, fetch)

    def _kept(self, name: str, pins: Path, fetch: Callable[[Path], None]) -> Path:
        folder = self._folder / f"{name}.{hashlib.sha256(pins.read_bytes()).hexdigest()[:12]}"
        if not folder.exists():
            for outdated in self._folder.glob(f"{name}.*"):
                shutil.rmtree(outdated)
            fetch(partial := self._folder / f"{name}.partial")
            partial.rename(folder)
        return folder


def _install(pins: Path, folder: Path, *target: str) -> None:
    run(
        [sys.executable, "-Em", "pip", "install", *_PIP_FLAGS, *target, "-t", folder, "-r", pins],
        failure="pip cannot fetch the parts of the agent's bundle",
        advice=_WITHOUT_INTERNET,
    )
