"""Gets the OpenCL shim into a program: as a layer, or through a stand-in for its loader."""

import os
import re
import subprocess
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

from cardprof.agent.launch import shared_library as elf
from cardprof.agent.launch.opencl_stand_in import FUNCTION_PREFIX, Template, Vendor
from cardprof.agent.launch.shared_library import SharedLibrary
from cardprof.agent.processes.users import User, acting_as
from cardprof.common import runtimes
from cardprof.common.atomic import write_atomically
from cardprof.common.elf_identity import ElfHeaders
from cardprof.common.errors import DamagedFile
from cardprof.common.native import native_path
from cardprof.common.text import text

_LAYERS = b"OPENCL_LAYERS"
_LOADER_NAMES = (b"libOpenCL.so.1", b"libOpenCL.so")  # Programs open either.
_MAX_LOADER_BYTES = 4 << 20
_TEMPORARY_FOLDERS = (b"/tmp", b"/var/tmp", b"/dev/shm")


def layers(environment: Mapping[bytes, bytes]) -> dict[bytes, bytes]:
    """Returns the variable that loads the shim as a layer."""
    users = [path for path in environment.get(_LAYERS, b"").split(b":") if path]
    # The first is nearest to the driver, where it sees what other layers really ask for.
    layer = os.fsencode(native_path(runtimes.OPENCL_LIBRARY))
    return {_LAYERS: b":".join(dict.fromkeys([layer, *users]))}


class OpenclShim:
    """Chooses one session's variables, and owns the folder with its stand-ins."""

    def __init__(self, note: Callable[[str], None], user: User) -> None:
        self._note, self._user = note, user
        self._folder = b""

    def variables(
        self, environment: Mapping[bytes, bytes], program: bytes, directory: bytes
    ) -> dict[bytes, bytes]:
        """Returns the variables that load the shim, and writes any stand-in that they need."""
        layer, chosen = os.fsencode(native_path(runtimes.OPENCL_LIBRARY)), layers(environment)
        search = _Search(environment, program, directory, self._user)
        stand_ins: dict[bytes, bytes] = {}  # Their names, by the real path of the vendor's library.
        for name in _LOADER_NAMES:
            if not (loader := search.loader(name)) or search.has_layers(loader):
                continue
            try:
                if search.is_in_rpath(name):
                    raise DamagedFile(
                        "the program's RPATH comes before every variable; link the program with "
                        "-Wl,--enable-new-dtags"
                    )
                if written := stand_ins.get(os.path.realpath(loader)):
                    os.symlink(written, os.path.join(self._folder, name))
                else:
                    self._write(name, Template().fitted(search.vendor(loader), layer))
                    stand_ins[os.path.realpath(loader)] = name
            except (OSError, DamagedFile) as error:
                self._note(f"Calls into {text(loader)} cannot be traced: {error}.")
        if stand_ins:
            folders = (self._folder, environment.get(b"LD_LIBRARY_PATH"))
            chosen[b"LD_LIBRARY_PATH"] = b":".join(filter(None, folders))
        return chosen

    def lasting_variables(
        self, environment: Mapping[bytes, bytes], program: bytes, directory: bytes, parent: bytes
    ) -> dict[bytes, bytes]:
        """Does the same for a program that outlasts cardprof. Stand-ins stay within `parent`."""
        chosen = self.variables(environment, program, directory)
        if temporary := self._folder:
            import hashlib  # OpenSSL adds megabytes to the agent, and few sessions come here.

            files = sorted(Path(os.fsdecode(temporary)).iterdir())
            digest = hashlib.sha256(b"".join(bytes(f.name, "utf8") + f.read_bytes() for f in files))
            lasting = os.path.join(parent, digest.hexdigest()[:16].encode())
            os.makedirs(lasting, exist_ok=True)
            for file in files:
                write_atomically(Path(os.fsdecode(lasting), file.name), file.read_bytes(), 0o644)
            chosen[b"LD_LIBRARY_PATH"] = lasting + chosen[b"LD_LIBRARY_PATH"][len(temporary) :]
            self.close(has_survivors=False)
        return chosen

    def _write(self, name: bytes, content: bytes) -> None:
        self._folder = self._folder or _new_folder()
        unfinished = os.path.join(self._folder, b"unfinished")
        with open(unfinished, "wb") as file:
            file.write(content)
        os.chmod(unfinished, 0o644)
        os.rename(unfinished, os.path.join(self._folder, name))

    def close(self, has_survivors: bool) -> None:
        """Removes the stand-ins, unless some of the program's processes still run.

        Those still have the folder on their library path, and anyone could make it anew.
        """
        folder, self._folder = self._folder, b""
        if folder and not has_survivors:
            with suppress(OSError):
                for name in os.listdir(folder):
                    os.unlink(os.path.join(folder, name))
                os.rmdir(folder)


def _new_folder() -> bytes:
    """Makes a folder from which every user can load libraries, and which only the agent changes."""
    for parent in _TEMPORARY_FOLDERS:
        with suppress(OSError):
            if not os.statvfs(parent).f_flag & os.ST_NOEXEC:
                folder = b"%s/cardprof-opencl-%s" % (parent, os.urandom(8).hex().encode())
                os.mkdir(folder, 0o700)
                os.chmod(folder, 0o755)
                return folder
    parents = ", ".join(map(text, _TEMPORARY_FOLDERS))
    raise OSError(f"none of {parents} is writable and mounted without noexec")


class _Search:
    """Finds libraries as the dynamic linker will. It cannot know later programs' run paths."""

    def __init__(
        self, environment: Mapping[bytes, bytes], program: bytes, directory: bytes, user: User
    ) -> None:
        self._environment, self._directory, self._user = environment, directory, user
        folders = [b""] if b"/" in program else environment.get(b"PATH", b"").split(b":")
        paths = (os.path.join(directory, folder, program) for folder in folders)
        self._program = os.path.realpath(next(filter(os.path.isfile, paths), b"/"))
        with open(native_path(runtimes.OPENCL_LIBRARY), "rb") as file:
            self._machine = ElfHeaders.of(file.fileno()).machine

    def loader(self, name: bytes) -> bytes | None:
        """Returns the path of the libOpenCL that the program will get under this name."""
        named = []
        if path := self._environment.get(runtimes.LOADER_VARIABLE.encode()):
            is_usual = name == _LOADER_NAMES[0]
            named.append(path if is_usual else os.path.join(os.path.dirname(path), name))
        return self._first(named) or self._library(name, self._program)

    def has_layers(self, loader: bytes) -> bool:
        """Returns whether this loader supports OPENCL_LAYERS."""
        with suppress(OSError), self._opened(loader) as file:
            return _LAYERS in os.pread(file, _MAX_LOADER_BYTES, 0)
        return False

    def is_in_rpath(self, name: bytes) -> bool:
        rpath, _ = self._run_paths(self._program)
        return bool(self._first(os.path.join(folder, name) for folder in rpath))

    def vendor(self, loader: bytes) -> Vendor:
        """Returns what a stand-in must share with this loader."""
        with self._opened(loader) as file:
            library = _shared_library(file)
            functions = {found.name: found.version for found in library.exports(FUNCTION_PREFIX)}
            soname = next(iter(library.texts(elf.DT_SONAME)), b"")
            versions, needed = library.versions(), library.texts(elf.DT_NEEDED)
        # Some vendors' libOpenCL is empty, and only depends on the driver.
        if b"clGetPlatformIDs" not in functions:
            for driver in filter(None, (self._library(name, loader) for name in needed)):
                with self._opened(driver) as file:
                    for found in _shared_library(file).exports(FUNCTION_PREFIX):
                        functions.setdefault(found.name, elf.UNVERSIONED)
        if b"clGetPlatformIDs" not in functions:
            raise DamagedFile("OpenCL's functions were not found in it")
        return Vendor(loader, soname, versions, functions)

    def _library(self, name: bytes, dependent: bytes) -> bytes | None:
        """Returns the path that the file `dependent` gets for the library `name`."""
        rpath, runpath = self._run_paths(dependent)
        variable = _folders(self._environment.get(b"LD_LIBRARY_PATH", b""), self._program)
        paths = (os.path.join(folder, name) for folder in (*rpath, *variable, *runpath))
        cached = rb"\s%s \(.*\) => (.*)" % re.escape(name)
        return self._first(paths) or self._first(re.findall(cached, self._cache_listing(name)))

    def _cache_listing(self, name: bytes) -> bytes:
        with suppress(OSError), open("/etc/ld.so.cache", "rb") as cache:
            if name in cache.read():  # Most cards have no OpenCL, and need not wait for ldconfig.
                return self._whole_cache_listing
        return b""

    @cached_property
    def _whole_cache_listing(self) -> bytes:
        return subprocess.run(["/sbin/ldconfig", "-p"], capture_output=True, env={}).stdout

    def _run_paths(self, path: bytes) -> tuple[list[bytes], list[bytes]]:
        """Returns the folders of a file's RPATH and of its RUNPATH, which overrides the RPATH."""
        with suppress(OSError, DamagedFile), self._opened(path) as file:
            library = _shared_library(file)
            if runpath := library.texts(elf.DT_RUNPATH):
                return [], _folders(runpath[0], path)
            return _folders(b":".join(library.texts(elf.DT_RPATH)), path), []
        return [], []

    def _first(self, paths: Iterable[bytes]) -> bytes | None:
        """Returns the first that the program's user can load on this machine."""
        for path in paths:
            path = os.path.join(self._directory, path)
            with suppress(OSError, DamagedFile), self._opened(path) as file:
                headers = ElfHeaders.of(file)
                if headers.wide and headers.machine == self._machine:
                    return path
        return None

    @contextmanager
    def _opened(self, path: bytes) -> Iterator[int]:
        with acting_as(self._user):
            if not os.path.isfile(path):
                raise FileNotFoundError(f"{text(path)} is not a file")
            file = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            yield file
        finally:
            os.close(file)


def _shared_library(file: int) -> SharedLibrary:
    return SharedLibrary(lambda size, offset: os.pread(file, size, offset))


def _folders(search_path: bytes, dependent: bytes) -> list[bytes]:
    """Splits a search path, in which $ORIGIN is the folder of `dependent`."""
    expanded = re.sub(rb"\$ORIGIN|\$\{ORIGIN\}", lambda _: os.path.dirname(dependent), search_path)
    return expanded.split(b":") if expanded else []
