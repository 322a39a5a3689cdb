"""Keeps the files that a session's processes map, so that deleting one loses no name."""

import os
import resource
import stat
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial

from cardprof.agent.processes import memory_image, moved_code
from cardprof.agent.processes.process import Process
from cardprof.agent.spool.journal import Journal
from cardprof.agent.system_calls import memory_file
from cardprof.common.chunks import PART_BYTES
from cardprof.common.elf_identity import ELF_MAGIC, ElfHeaders, content_hash
from cardprof.common.errors import DamagedFile
from cardprof.common.perf_abi import DELETED
from cardprof.common.side_band import Mapped
from cardprof.proto.raw_pb2 import Mapping, Record

MAX_SPOOLED_FILE_BYTES = 256 << 20
_VDSO = b"[vdso]"


def parts_of(descriptor: int, offset: int = 0) -> Iterator[bytes]:
    """Yields a file's content from `offset` on, in parts that fit in a chunk."""
    while part := os.pread(descriptor, PART_BYTES, offset):
        yield part
        offset += len(part)


class FileKeeper:
    """Opens, identifies and holds the mapped files.

    Opening a file is a race against its deletion, so hashing and copying wait for another thread.
    """

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._lock = threading.Lock()
        self._slow_work = ThreadPoolExecutor(1)
        self._queued: deque[tuple[int, Future[None]]] = deque()  # With the time that it concerns.
        self._kept: dict[str, int] = {}
        self._sizes: dict[str, int] = {}
        self._spooled: set[str] = set()
        self._hashes: dict[tuple[int, ...], str] = {}
        self._vdso_by_width: dict[bool, str] = {}
        self._max_kept = resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 4

    def descriptor(self, identity: str) -> int | None:
        """Returns the descriptor of a kept file. The caller must not close it."""
        return self._kept.get(identity)

    def record(self, process: Process, mapped: Mapped) -> None:
        """Records the mapping with its file's identity, or with why that is unknown."""
        mapping = mapped.mapping
        is_wide = mapping.start >= 1 << 32
        if mapping.path == _VDSO:
            mapping.identity = self._vdso_by_width.get(is_wide, "")
        is_known = mapping.kind == Mapping.MEMORY or mapping.identity in self._sizes
        descriptor = None if is_known else self._open(process, mapped)
        if mapping.path == _VDSO:
            self._vdso_by_width[is_wide] = mapping.identity
        if descriptor is None or mapping.identity:
            self._complete(mapping, descriptor)
        else:
            self._queue(mapping.time_ns, partial(self._complete, mapping, descriptor))

    def record_if_moved(self, process: Process, memory: Mapping, origin: Mapped) -> None:
        """Records the pages of `memory` that hold a file's code as mappings of that file.

        `origin` is another mapping of the file in this process, which shows where it was loaded.
        """

        def compare() -> None:
            if (kept := self._kept.get(origin.mapping.identity)) is not None:
                descriptor = os.dup(kept)
            elif (opened := self._open(process, origin)) is not None:
                descriptor = opened
            else:
                return
            try:
                for copy in moved_code.copies(process, memory, origin.mapping, descriptor):
                    self._complete(copy, os.dup(descriptor))
            finally:
                os.close(descriptor)

        self._queue(memory.time_ns, compare)

    def complete_ns(self, now_ns: int) -> int:
        """Returns the time until which all mappings and files have been recorded."""
        with self._lock:
            while self._queued and self._queued[0][1].done():
                self._queued.popleft()[1].result()
            return min((time_ns for time_ns, _ in self._queued), default=now_ns)

    def wait(self) -> None:
        """Waits until the queued hashing and copying is done."""
        while self._queued:
            self._queued.popleft()[1].result()

    def finish(self) -> None:
        """Spools the files that were deleted during the session, which now exist nowhere else."""
        self.wait()
        for identity, descriptor in self._kept.items():
            found = os.fstat(descriptor)
            small = found.st_size <= MAX_SPOOLED_FILE_BYTES
            if not found.st_nlink and small and identity not in self._spooled:
                self._spool(identity, os.dup(descriptor))

    def close(self) -> None:
        self._slow_work.shutdown()
        while self._kept:
            os.close(self._kept.popitem()[1])

    def _queue(self, time_ns: int, work: Callable[[], None]) -> None:
        with self._lock:
            self._queued.append((time_ns, self._slow_work.submit(work)))

    def _complete(self, mapping: Mapping, descriptor: int | None) -> None:
        if descriptor is not None:
            try:
                identity = mapping.identity or self._hash(descriptor)
                self._hold(mapping, identity, descriptor)
                mapping.identity = identity  # Last, since another thread waits for it.
            except OSError as error:
                mapping.problem = f"it is unreadable: {error}"
            finally:
                os.close(descriptor)
        mapping.file_size = self._sizes.get(mapping.identity, 0)
        self._journal.add(Record(mapping=mapping))

    def _spool(self, identity: str, descriptor: int) -> None:
        self._spooled.add(identity)
        try:
            self._journal.add_file(identity, parts_of(descriptor))
        finally:
            os.close(descriptor)

    def _open(self, process: Process, mapped: Mapped) -> int | None:
        """Opens the file that is mapped, and notes its build id if it has one."""
        mapping = mapped.mapping
        for descriptor, exact in self._candidates(process, mapped):
            try:
                if exact and os.pread(descriptor, 4, 0) != ELF_MAGIC:
                    mapping.kind = Mapping.MEMORY
                    return None
                build_id = ElfHeaders.of(descriptor).build_id()
                if build_id == mapping.identity if mapping.identity else exact:
                    mapping.identity, mapping.problem = build_id, ""
                    return os.dup(descriptor)
                mapping.problem = "another file had taken its place"
            except (OSError, DamagedFile) as error:
                mapping.problem = f"it is unreadable: {error}"
            finally:
                os.close(descriptor)
        if not mapping.identity and mapping.path.startswith(b"/memfd:"):
            mapping.kind = Mapping.MEMORY
        return None

    def _candidates(self, process: Process, mapped: Mapped) -> Iterator[tuple[int, bool]]:
        """Yields open files that may be the mapped one, best first, and whether that is sure."""
        mapping = mapped.mapping
        try:
            if mapping.path != _VDSO:
                descriptor = process.open(mapping.path.removesuffix(DELETED))
                yield descriptor, os.fstat(descriptor).st_ino == mapped.inode
        except OSError as error:
            mapping.problem = f"the agent could not open it: {error.strerror}"
        for path in process.ways_to_mapped_file(mapping):
            with suppress(OSError):
                if stat.S_ISREG((found := os.stat(path)).st_mode):
                    yield os.open(path, os.O_RDONLY), found.st_ino == mapped.inode
        with suppress(OSError, OverflowError, ValueError, DamagedFile):
            if mapping.path == _VDSO:
                yield _vdso_image(mapping, process.living_thread()), True
            else:
                image = memory_image.rebuild(mapping, process.living_thread())
                yield image, self._still_mapped(process, mapped)

    @staticmethod
    def _still_mapped(process: Process, mapped: Mapped) -> bool:
        place = (mapped.mapping.start, mapped.inode)
        state = process.present_state(0)
        return any(isinstance(m, Mapped) and (m.mapping.start, m.inode) == place for m in state)

    def _hash(self, descriptor: int) -> str:
        found = os.fstat(descriptor)
        version = (found.st_dev, found.st_ino, found.st_size, found.st_ctime_ns)
        if version not in self._hashes:
            self._hashes[version] = content_hash(descriptor)
        return self._hashes[version]

    def _hold(self, mapping: Mapping, identity: str, descriptor: int) -> None:
        """Keeps a newly seen file open, and spools it if it will not last."""
        if identity in self._sizes:
            return
        found = os.fstat(descriptor)
        self._sizes[identity] = found.st_size
        is_temporary = mapping.kind == Mapping.DYNAMIC_FILE or not found.st_nlink
        spooled = is_temporary and found.st_size <= MAX_SPOOLED_FILE_BYTES
        if spooled:
            self._queue(mapping.time_ns, partial(self._spool, identity, os.dup(descriptor)))
        if spooled and mapping.kind == Mapping.DYNAMIC_FILE:
            return
        if len(self._kept) < self._max_kept:
            self._kept[identity] = os.dup(descriptor)
        else:
            mapping.problem = "the agent had too many files open; raise its LimitNOFILE"


def _vdso_image(mapping: Mapping, tid: int) -> int:
    """Returns the descriptor of a copy of the process's vDSO.

    All 64-bit processes share one vDSO, so the agent's serves even if that process is gone.
    """
    pid, start, size = tid, mapping.start, mapping.size
    if start >= 1 << 32:
        pid = os.getpid()
        with open("/proc/self/maps", "rb") as maps:
            span = next((line.split()[0] for line in maps if _VDSO in line), b"0-0")
        start, end = (int(bound, 16) for bound in span.split(b"-"))
        size = end - start
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        data = os.pread(memory.fileno(), min(size, 1 << 20), start)
    image = memory_file(b"vdso")
    os.write(image, data)
    return image
