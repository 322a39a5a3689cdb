"""What an import can still learn when the perf.data was recorded on this very machine."""

import ctypes
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from cardprof.common.chunks import PART_BYTES
from cardprof.common.elf_identity import ElfHeaders, build_id_in_notes, identity_of
from cardprof.common.errors import DamagedFile
from cardprof.common.side_band import JITDUMP_PATH, Mapped
from cardprof.proto.raw_pb2 import Announcement, FilePart, Header, Mapping, Record
from cardprof.symbols.jit.events import UNKNOWN_NS

VDSO = b"[vdso]"
_SLACK_S = 2


class ThisMachine:
    """`written_s` is when the perf.data was last written, in Unix time."""

    def __init__(self, header: Header, written_s: float) -> None:
        system = os.uname()
        names = os.fsencode(system.nodename), os.fsencode(system.release)
        self._recorded_here = (header.hostname, header.linux_release) == names
        self._runs_this_linux, self._has_given_vdso = self._recorded_here, False
        self._written_s = written_s
        self._identities: dict[tuple[bytes, int], str] = {}

    def identify(self, mapped: Mapped) -> str:
        """Returns the identity of a mapped file, or an empty string.

        The file counts only if it has the same inode, and has not changed since the recording.
        """
        key = (mapped.mapping.path, mapped.inode)
        if self._recorded_here and key not in self._identities:
            self._identities[key] = ""
            with suppress(OSError, DamagedFile):
                found = os.stat(key[0])
                if (
                    os.path.isfile(key[0])
                    and found.st_ino == mapped.inode
                    and found.st_ctime <= self._written_s
                ):
                    with open(key[0], "rb") as file:
                        self._identities[key] = identity_of(file.fileno())
        return self._identities.get(key, "")

    def kallsyms(self, image: Mapping) -> Iterator[Record]:
        """Yields the parts of /proc/kallsyms, if Linux is the same build at the same address."""
        with suppress(OSError):
            build_id = build_id_in_notes(Path("/sys/kernel/notes").read_bytes())
            if image.identity:
                self._runs_this_linux = image.identity == build_id
            if self._runs_this_linux:
                listing = Path("/proc/kallsyms").read_bytes()
                anchors = (
                    b"%016x %c %s\n" % (image.anchor_address, kind, image.anchor.encode())
                    for kind in b"Tt"
                )
                if image.anchor_address and any(line in listing for line in anchors):
                    for at in range(0, len(listing), PART_BYTES):
                        data = listing[at : at + PART_BYTES]
                        yield Record(file_part=FilePart(identity="kallsyms", offset=at, data=data))

    def vdso(self, mapping: Mapping) -> Iterator[Record]:
        """Gives a mapping of the vDSO its identity, and yields the file once, if it is ours.

        The vDSO is a part of Linux, and all 64-bit processes of one Linux have the same. It is in
        no file, and perf neither identifies nor keeps it when it records with `--buildid-mmap`.
        """
        identity, content = self._vdso
        if not mapping.identity and self._runs_this_linux and mapping.start >= 1 << 32:
            mapping.identity = identity
        if identity and mapping.identity == identity and not self._has_given_vdso:
            self._has_given_vdso = True
            yield Record(file_part=FilePart(identity=identity, data=content))

    @cached_property
    def _vdso(self) -> tuple[str, bytes]:
        """The build id and the content of this process's vDSO. Both are empty if it has none."""
        for line in Path("/proc/self/maps").read_bytes().splitlines():
            if line.split()[5:] == [VDSO]:
                start, end = (int(bound, 16) for bound in line.split()[0].split(b"-"))
                content = ctypes.string_at(start, end - start)
                break
        else:
            return "", b""
        return ElfHeaders(lambda size, at: content[at : at + size]).build_id(), content

    def announcements(self, memory: list[Mapping], duration_s: float) -> Iterator[Record]:
        """Yields the jitdumps and perf maps that were last written during the recording."""
        wanted: dict[tuple[bytes, int, Announcement.Way.ValueType], int] = {}
        for mapping in memory if self._recorded_here else ():
            if JITDUMP_PATH.search(mapping.path):
                wanted[mapping.path, mapping.pid, Announcement.JITDUMP] = mapping.time_ns
            else:
                perf_map = b"/tmp/perf-%d.map" % mapping.pid
                wanted[perf_map, mapping.pid, Announcement.PERF_MAP] = mapping.time_ns
        oldest_s = self._written_s - duration_s - 60
        for stream, ((path, pid, way), mapped_ns) in enumerate(wanted.items()):
            with suppress(OSError):
                is_recent = oldest_s <= os.stat(path).st_mtime <= self._written_s + _SLACK_S
                # A process that perf attached to has mappings of time 0, and its file may have
                # been written at any time.
                if not os.path.isfile(path) or (mapped_ns and not is_recent):
                    continue
                with open(path, "rb") as file:
                    while data := file.read(PART_BYTES):
                        yield Record(
                            announcement=Announcement(
                                way=way, stream=stream, pid=pid, data=data, seen_ns=UNKNOWN_NS
                            )
                        )
