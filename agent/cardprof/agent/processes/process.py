"""A profiled process, as /proc shows it. It may be gone at any moment."""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from cardprof.agent.processes.users import User, acting_as
from cardprof.common.perf_abi import DELETED
from cardprof.common.side_band import Mapped, kind_of_path
from cardprof.proto.raw_pb2 import Mapping, Task

_FILES_OF_MEMORY = ("maps", "environ", "cmdline", "auxv")


def _has_lost_its_memory(tid: int) -> bool:
    try:
        os.readlink(f"/proc/{tid}/exe")
    except OSError as error:
        return not isinstance(error, PermissionError)
    return False


class Process:
    """One process. Files are opened with its rights, and by its view of the file system.

    `assumed_user` is taken as its user if it is gone before that is read. `born_ns` is 0 if it
    started before the session.
    """

    def __init__(self, pid: int, assumed_user: User, born_ns: int) -> None:
        self.pid = pid
        self.born_ns = born_ns
        self.code_files: list[Mapping] = []
        self.announces = False  # Whether any of its streams has given data.
        self.moved_from: Mapped | None = None  # The first code that other memory replaced.
        self.failed_comparisons = 0  # Of memory with the file that used to be in its place.
        self._assumed_user = assumed_user
        self._folders: dict[bytes, int] = {}

    @cached_property
    def _status(self) -> dict[bytes, list[bytes]]:
        rows = (line.partition(b":") for line in self.read("status").splitlines())
        return {key: value.split() for key, _, value in rows}

    @property
    def user(self) -> User:
        if b"Uid" not in self._status:
            return self._assumed_user
        groups = tuple(map(int, self._status[b"Groups"]))
        return User(int(self._status[b"Uid"][3]), int(self._status[b"Gid"][3]), groups)

    @property
    def namespace_pid(self) -> int:
        """The pid that it knows itself by, which differs in a container."""
        return int(self._status.get(b"NSpid", [b"%d" % self.pid])[-1])

    def executed(self) -> None:
        """Forgets what was known of the program that it has just replaced."""
        self.code_files = []
        self.announces = False
        self.moved_from = None
        self.failed_comparisons = 0
        if self.alive():
            self.__dict__.pop("_status", None)

    def living_thread(self) -> int:
        """Returns the id through which /proc and process_vm_readv reach its memory and files.

        That is the pid, unless the main thread has exited and left the others running.
        """
        if not _has_lost_its_memory(self.pid):
            return self.pid
        return next((tid for tid in self.threads() if not _has_lost_its_memory(tid)), self.pid)

    def read(self, name: str) -> bytes:
        """Returns a file of /proc/PID, or nothing if the process is gone."""
        thread = self.living_thread() if name in _FILES_OF_MEMORY else self.pid
        try:
            return Path(f"/proc/{thread}/{name}").read_bytes()
        except OSError:
            return b""

    def alive(self) -> bool:
        fields = self.read("stat").rpartition(b")")[2].split()
        # A leader that has exited shows as a zombie while its other threads run on.
        return bool(fields) and (fields[0] not in b"ZX" or int(fields[17]) > 1)

    def folder(self, path: bytes) -> int:
        """Returns the descriptor of a folder as the process sees it.

        It stays open until `close`, and so outlasts a container.
        """
        if path not in self._folders:
            self._folders[path] = self._open(path, os.O_RDONLY | os.O_DIRECTORY)
        return self._folders[path]

    def open(self, path: bytes, folder: int | None = None) -> int:
        """Opens a regular file that the process could open itself."""
        return self._reopen(self._open(path, os.O_PATH, folder), os.O_RDONLY)

    def reopen_unlinked(self, link: str) -> int:
        """Opens for writing, with the process's rights, a nameless file that /proc links to."""
        handle = os.open(link, os.O_PATH)
        if os.fstat(handle).st_nlink:
            os.close(handle)
            raise OSError(0, "it still has a name")
        return self._reopen(handle, os.O_WRONLY | os.O_NONBLOCK)

    def _reopen(self, handle: int, flags: int) -> int:
        """Opens the file behind an O_PATH handle, and closes the handle."""
        try:
            # Merely opening a device or a FIFO can block or act, so look first.
            if not stat.S_ISREG(os.fstat(handle).st_mode):
                raise OSError(0, "it is not a regular file")
            reopened = f"/proc/self/fd/{handle}"
            with acting_as(self.user):
                return os.open(reopened, flags)
        finally:
            os.close(handle)

    def _open(self, path: bytes, flags: int, folder: int | None = None) -> int:
        user = self.user
        if folder is not None:
            with acting_as(user):
                return os.open(path, flags, dir_fd=folder)
        try:
            root = os.open(f"/proc/{self.living_thread()}/root", os.O_PATH)
        except OSError:  # It is gone, and most processes share the agent's root.
            root = os.open("/", os.O_PATH)
        try:
            return self._open(path.lstrip(b"/") or b".", flags, root)
        finally:
            os.close(root)

    def ways_to_mapped_file(self, mapping: Mapping) -> Iterator[str]:
        """Yields paths in /proc that may reach a mapped file which has no name left."""
        span = f"{mapping.start:x}-{mapping.start + mapping.size:x}"
        yield f"/proc/{self.living_thread()}/map_files/{span}"
        wanted = mapping.path.removesuffix(DELETED) + DELETED
        yield from (link for link, path in self.open_files() if path == wanted)

    def open_files(self) -> Iterator[tuple[str, bytes]]:
        """Yields the links in /proc to its program and its open files, each with its target."""
        base = f"/proc/{self.living_thread()}"
        with suppress(OSError):
            for link in [f"{base}/exe", *(f"{base}/fd/{n}" for n in os.listdir(f"{base}/fd"))]:
                with suppress(OSError):
                    yield link, os.readlink(link.encode())

    def open_mapped(self, mapped: Mapped, flags: int = os.O_RDONLY) -> int:
        """Opens the very file that is mapped, by its inode."""
        for path in self.ways_to_mapped_file(mapped.mapping):
            with suppress(OSError):
                found = os.stat(path)
                if stat.S_ISREG(found.st_mode) and found.st_ino == mapped.inode:
                    return os.open(path, flags)
        raise OSError(0, "the process ended, or closed it, before the agent could open it")

    def threads(self) -> list[int]:
        try:
            return [int(name) for name in os.listdir(f"/proc/{self.pid}/task")]
        except OSError:
            return []

    def present_state(self, time_ns: int) -> Iterator[Task | Mapped]:
        """Yields what the side band would have said, had it watched the process from its start."""
        for tid in self.threads():
            name = self.read(f"task/{tid}/comm").removesuffix(b"\n")
            yield Task(kind=Task.NAME, time_ns=time_ns, pid=self.pid, tid=tid, name=name)
        yield from (mapped for mapped, is_code in self.mappings(time_ns) if is_code)

    def mappings(self, time_ns: int) -> Iterator[tuple[Mapped, bool]]:
        """Yields all that it has mapped, in order of address, and whether each is executable."""
        for line in self.read("maps").splitlines():
            span, rights, offset, _, inode, *rest = line.split(maxsplit=5)
            start, end = (int(bound, 16) for bound in span.split(b"-"))
            path = rest[0] if rest else b"//anon"
            mapping = Mapping(kind=kind_of_path(path), time_ns=time_ns, pid=self.pid, path=path)
            mapping.start, mapping.size = start, end - start
            mapping.file_offset = int(offset, 16)
            yield Mapped(mapping, int(inode)), b"x" in rights

    def close(self) -> None:
        while self._folders:
            os.close(self._folders.popitem()[1])
