"""Keeps the files that a session's processes map, so that deleting one loses no name."""

import os
import resource
import stat
from collections.abc import Iterator
from contextlib import suppress

from cardprof.agent import memory_image
from cardprof.agent.journal import Journal
from cardprof.agent.process import Process
from cardprof.common.chunks import PART_BYTES
from cardprof.common.elf_identity import ELF_MAGIC, ElfHeaders, content_hash
from cardprof.common.errors import DamagedFile
from cardprof.common.side_band import DELETED, Mapped
from cardprof.proto.raw_pb2 import Mapping

MAX_SPOOLED_FILE_BYTES = 256 << 20
_VDSO = b"[vdso]"


def parts_of(descriptor: int, offset: int = 0) -> Iterator[bytes]:
    while part := os.pread(descriptor, PART_BYTES, offset):
        yield part
        offset += len(part)


class FileKeeper:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._kept: dict[str, int] = {}
        self._sizes: dict[str, int] = {}
        self._spooled: set[str] = set()
        self._to_spool: dict[str, int] = {}
        self._hashes: dict[tuple[int, ...], str] = {}
        self._vdso_by_width: dict[bool, str] = {}
        self._room = resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 4

    def descriptor(self, identity: str) -> int | None:
        return self._kept.get(identity)

    def keep(self, process: Process, mapped: Mapped) -> None:
        """Completes the mapping with its file's identity, or with why that is unknown."""
        mapping = mapped.mapping
        is_wide = mapping.start >= 1 << 32
        if mapping.path == _VDSO:
            mapping.identity = self._vdso_by_width.get(is_wide, "")
        if mapping.identity not in self._sizes:
            self._take(process, mapped)
        if mapping.path == _VDSO:
            self._vdso_by_width[is_wide] = mapping.identity
        mapping.file_size = self._sizes.get(mapping.identity, 0)

    def spool_pending(self) -> None:
        while self._to_spool:
            identity, descriptor = self._to_spool.popitem()
            self._journal.add_file(identity, parts_of(descriptor))
            self._spooled.add(identity)
            os.close(descriptor)

    def spool_deleted(self) -> None:
        """What was deleted during the session now exists nowhere else."""
        for identity, descriptor in self._kept.items():
            found = os.fstat(descriptor)
            small = found.st_size <= MAX_SPOOLED_FILE_BYTES
            if not found.st_nlink and small and identity not in self._spooled:
                self._journal.add_file(identity, parts_of(descriptor))

    def close(self) -> None:
        for descriptors in (self._kept, self._to_spool):
            while descriptors:
                os.close(descriptors.popitem()[1])

    def _take(self, process: Process, mapped: Mapped) -> None:
        mapping = mapped.mapping
        for descriptor, exact in self._candidates(process, mapped):
            try:
                if exact and os.pread(descriptor, 4, 0) != ELF_MAGIC:
                    mapping.kind = Mapping.MEMORY
                    return
                identity = self._identity(descriptor, may_hash=exact)
                if identity and (identity == mapping.identity or (exact and not mapping.identity)):
                    mapping.identity, mapping.problem = identity, ""
                    self._hold(mapping, descriptor)
                    return
                mapping.problem = "another file had taken its place"
            except (OSError, DamagedFile) as error:
                mapping.problem = f"it is unreadable: {error}"
            finally:
                os.close(descriptor)
        if not mapping.identity and mapping.path.startswith(b"/memfd:"):
            mapping.kind = Mapping.MEMORY

    def _candidates(self, process: Process, mapped: Mapped) -> Iterator[tuple[int, bool]]:
        """Open files that may be the mapped one, best first, and whether their inode says so."""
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
                yield _vdso_image(mapping), True
            else:
                yield memory_image.rebuild(mapping), self._still_mapped(process, mapped)

    @staticmethod
    def _still_mapped(process: Process, mapped: Mapped) -> bool:
        place = (mapped.mapping.start, mapped.inode)
        state = process.present_state(0)
        return any(isinstance(m, Mapped) and (m.mapping.start, m.inode) == place for m in state)

    def _identity(self, descriptor: int, may_hash: bool) -> str:
        if (build_id := ElfHeaders.of(descriptor).build_id()) or not may_hash:
            return build_id
        found = os.fstat(descriptor)
        version = (found.st_dev, found.st_ino, found.st_size, found.st_ctime_ns)
        if version not in self._hashes:
            self._hashes[version] = content_hash(descriptor)
        return self._hashes[version]

    def _hold(self, mapping: Mapping, descriptor: int) -> None:
        if mapping.identity in self._sizes:
            return
        found = os.fstat(descriptor)
        self._sizes[mapping.identity] = found.st_size
        fleeting = mapping.kind == Mapping.DYNAMIC_FILE or not found.st_nlink
        spooled = fleeting and found.st_size <= MAX_SPOOLED_FILE_BYTES
        if spooled:
            self._to_spool[mapping.identity] = os.dup(descriptor)
        if spooled and mapping.kind == Mapping.DYNAMIC_FILE:
            return
        if len(self._kept) < self._room:
            self._kept[mapping.identity] = os.dup(descriptor)
        else:
            mapping.problem = "the agent had too many files open; raise its LimitNOFILE"


def _vdso_image(mapping: Mapping) -> int:
    """All 64-bit processes share one vDSO, so the agent's own serves even if that one is gone."""
    pid, start, size = mapping.pid, mapping.start, mapping.size
    if start >= 1 << 32:
        pid = os.getpid()
        with open("/proc/self/maps", "rb") as maps:
            span = next((line.split()[0] for line in maps if _VDSO in line), b"0-0")
        start, end = (int(bound, 16) for bound in span.split(b"-"))
        size = end - start
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        data = os.pread(memory.fileno(), min(size, 1 << 20), start)
    image = os.memfd_create("vdso")
    os.write(image, data)
    return image
