"""Builds a bundle from this installation of cardprof, and keeps it in the cache."""

import fcntl
import hashlib
import shutil
import tarfile
import tempfile
from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import msgspec

import cardprof
from cardprof.common.private import make_private_folder
from cardprof.daemon.bundles import compiling
from cardprof.daemon.bundles.bundle import FORMAT, MACHINES, MANIFEST, Bundle, Manifest
from cardprof.daemon.bundles.parts import PYTHON, Parts, sources

_PACKAGES = ("agent", "common", "proto")
_COMMANDS = {"cardprof-agent": "main", "cardprof-agent-ssh": "over_ssh.relay"}
_LIBRARIES = ("libcrypto", "libffi", "libgcc_s", "libstdc++", "libz")
_UNUSED = (
    "__pycache__", "config-3*", "curses", "ensurepip", "idlelib", "lib2to3", "pydoc_data",
    "site-packages", "sqlite3", "test", "tkinter", "turtledemo", "unittest", "venv", "_test*",
    "_codecs_*", "_curses*", "_sqlite3*", "_tkinter*", "readline*", "*.pyi", "_cffi*",
)  # fmt: skip
# With this file beside it, Python looks nowhere else, and ignores the PYTHON variables.
_SEARCH_PATH = f"../lib/python{PYTHON}\n../lib/python{PYTHON}/lib-dynload\n../lib/packages\n"


@cache
def stamp() -> str:
    """Returns the stamp of the bundles that this installation builds."""
    digest = hashlib.sha256()
    builder = _files(Path(__file__).parent, "*.py")
    for files in (_agent_files(), _files(sources(), "*"), builder):
        for name, path in files.items():
            digest.update(name.encode() + hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()[:16]


def built(architecture: str, cache_folder: Path, say: Callable[[str], None]) -> Bundle:
    """Returns the bundle for an architecture, which is built unless the cache has it."""
    make_private_folder(folder := cache_folder.absolute() / "bundles")
    path = folder / f"{architecture}-{stamp()}.tar.gz"
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.exists():
            say(f"Building the agent for {architecture}. The first time, that takes a minute.")
            for outdated in folder.glob(f"{architecture}-*.tar.gz"):
                outdated.unlink()
            with tempfile.TemporaryDirectory(dir=folder) as scratch:
                _build(architecture, Parts(folder), Path(scratch)).rename(path)
    return Bundle(path)


def _files(folder: Path, pattern: str) -> dict[str, Path]:
    found = (path for path in folder.rglob(pattern) if path.is_file() and path.suffix != ".pyc")
    return {str(path.relative_to(folder)): path for path in sorted(found)}


def _agent_files() -> dict[str, Path]:
    """Returns the Python files that a card needs, by their paths in the package."""
    files = {"__init__.py": Path(cardprof.__file__)}
    for package in _PACKAGES:
        found = find_spec(f"cardprof.{package}")
        assert found and found.origin
        within = _files(Path(found.origin).parent, "*.py")
        files |= {f"{package}/{name}": path for name, path in within.items()}
    return files


def _build(architecture: str, parts: Parts, scratch: Path) -> Path:
    machine = MACHINES[architecture]
    root = scratch / f"cardprof-agent-{cardprof.__version__}-{architecture}"
    packages = root / "lib/packages"
    _add_python(root, parts.python(machine))
    shutil.copytree(parts.libraries(machine), packages, ignore=shutil.ignore_patterns(*_UNUSED))
    for name, path in _agent_files().items():
        _copy(path, packages / "cardprof" / name)
    compiling.compile_into(root, machine, parts.tools(), scratch)
    for large in ("bin/python", "lib/libstdc++.so.6"):
        compiling.strip(root / large, parts.tools())
    for command, module in _COMMANDS.items():
        script = f"from cardprof.agent.{module} import main\n\nmain()\n"
        (root / f"bin/{command}-py").write_text(script)
    _copy(sources() / "deploy/card_setup.py", root / "bin/cardprof-agent-install-py")
    shutil.copytree(sources() / "deploy/agent", root / "share/system")
    manifest = Manifest(FORMAT, cardprof.__version__, architecture, stamp())
    (root / MANIFEST).write_bytes(msgspec.json.encode(manifest))

    with tarfile.open(scratch / "bundle", "w:gz", compresslevel=6) as archive:
        for path in sorted(root.rglob("*"), key=lambda path: (path != root / MANIFEST, path)):
            archive.add(path, str(path.relative_to(scratch)), False, filter=_for_everyone)
    return scratch / "bundle"


def _add_python(root: Path, packages: Path) -> None:
    for package in sorted(packages.iterdir()):
        if (python := package / f"bin/python{PYTHON}").exists():
            _copy(python, root / "bin/python")
            (root / "bin/python._pth").write_text(_SEARCH_PATH)
            library = f"lib/python{PYTHON}"
            shutil.copytree(
                package / library, root / library, ignore=shutil.ignore_patterns(*_UNUSED)
            )
        for name in _LIBRARIES:
            for path in package.glob(f"lib/{name}.so.*"):
                if path.name.removeprefix(f"{name}.so.").isdecimal():  # The name that is loaded.
                    _copy(path, root / "lib" / path.name)
        if (licences := package / "info/licenses").exists():
            shutil.copytree(licences, root / "share/licences" / package.name)


def _copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, target)


def _for_everyone(member: tarfile.TarInfo) -> tarfile.TarInfo:
    """Lets launched programs load the shims, whatever the builder's umask and user were."""
    member.mode = 0o755 if member.mode & 0o100 else 0o644
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    # Long ago, since a card's date may be behind. Python tells outdated bytecode by this time.
    member.mtime = 10**8 + int(stamp()[:6], 16)
    return member
