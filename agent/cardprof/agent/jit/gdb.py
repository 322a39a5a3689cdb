"""GDB's JIT interface: a list of ELF objects in the process's own memory.

It needs no variable, so it serves numba, processes that were already running, and --no-inject.
Polling can miss code that lives for only milliseconds, so the OpenCL shim reads the list of Intel's
runtime from inside the program. See shims/opencl/jit_objects.c.
"""

import os
import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress

from cardprof.agent.jit.elf_symbol import find_symbol
from cardprof.agent.jit.perf_map import PerfMap
from cardprof.agent.jit.stream import FAST_INTERVAL_S, IDLE_INTERVAL_S, Stream
from cardprof.common.chunks import PART_BYTES
from cardprof.common.elf_identity import ELF_MAGIC, PT_LOAD, ElfHeaders
from cardprof.common.errors import DamagedFile
from cardprof.common.runtimes import OPENCL_LIBRARY, runtime_of
from cardprof.common.runtimes.kernel_compilers import INTEL_OPENCL
from cardprof.common.runtimes.runtime import Runtime
from cardprof.common.side_band import Mapped
from cardprof.proto.raw_pb2 import Announcement, Mapping

_SYMBOL = b"__jit_debug_descriptor"
_MAX_OBJECT_BYTES = 256 << 20
_MAX_ENTRIES = 1_000_000
_FINGERPRINT_BYTES = 16384


class GdbInterface(Stream):
    """The objects that one process has registered for debuggers."""

    way = Announcement.GDB
    follows_fork = True

    @staticmethod
    def wants(mapping: Mapping) -> bool:
        return PerfMap.wants(mapping)

    def _open(self, mapped: Mapped | None) -> None:
        self._examined = 0
        self._has_opencl_shim = False
        self._descriptors: dict[int, Runtime | None] = {}  # By address: whose each one is.
        self._known: dict[int, tuple[int, int, int]] = {}
        if self._context.launched:
            self.interval_s = FAST_INTERVAL_S

    def _read(self) -> Iterator[bytes]:
        self.interval_s = IDLE_INTERVAL_S
        self._find_descriptors()
        descriptors = [at for at, owner in self._descriptors.items() if not self._announces(owner)]
        if not descriptors:
            return
        self.interval_s = FAST_INTERVAL_S
        if self._file < 0:
            try:
                self._file = os.open(f"/proc/{self._process.living_thread()}/mem", os.O_RDONLY)
            except OSError:
                if not self._process.alive():
                    raise OSError(0, "the process had ended") from None
                raise OSError(
                    0, "it may not read the process's memory; give it CAP_SYS_PTRACE"
                ) from None
        for descriptor in descriptors:
            for address, size in reversed(list(self._new_objects(descriptor))):
                yield size.to_bytes(8, "little")
                for at in range(0, size, PART_BYTES):
                    wanted = min(PART_BYTES, size - at)
                    yield self._memory(address + at, wanted).ljust(wanted, b"\0")

    def _announces(self, runtime: Runtime | None) -> bool:
        """Returns whether this runtime's code reaches the agent in another way."""
        if not (runtime and self._process.announces):
            return False
        if runtime is INTEL_OPENCL:
            return self._has_opencl_shim
        return not runtime.changes_code  # Its variables are then set by default.

    def _is_current(self) -> bool:
        return self._failed or self._examined == len(self._process.code_files)

    def _new_objects(self, descriptor: int) -> Iterator[tuple[int, int]]:
        """Yields the address and size of each new object, newest first.

        Entries are added at the head, so the first known one ends the walk.
        """
        entry = int.from_bytes(self._memory(descriptor + 16, 8), "little")
        for _ in range(_MAX_ENTRIES):
            if len(fields := self._memory(entry, 32)) < 32:
                return
            next_entry, _, address, size = struct.unpack("4Q", fields)
            edge = min(size, _FINGERPRINT_BYTES)
            head = self._memory(address, edge)
            # malloc gives a freed entry's address, and its object's, to the next one.
            mark = address, size, zlib.crc32(head + self._memory(address + size - edge, edge))
            if self._known.get(entry) == mark or not head.startswith(ELF_MAGIC):
                return
            self._known[entry] = mark
            if size <= _MAX_OBJECT_BYTES:
                yield address, size
            else:
                self._problem = f"an object is over the limit of {_MAX_OBJECT_BYTES >> 20} MiB"
            entry = next_entry

    def _memory(self, address: int, size: int) -> bytes:
        """Returns the process's memory, or nothing if the address is no longer valid."""
        try:
            return os.pread(self._file, size, address)
        except (OSError, OverflowError):
            return b""

    def _find_descriptors(self) -> None:
        known = self._context.gdb_descriptors
        for mapping in self._process.code_files[self._examined :]:
            if not (mapping.identity or mapping.problem):
                self.interval_s = FAST_INTERVAL_S
                return  # It is still being hashed.
            self._examined += 1
            if mapping.path.endswith(OPENCL_LIBRARY.encode()):
                self._has_opencl_shim = True
            if mapping.identity not in known:
                known[mapping.identity] = None
                if (file := self._context.files.descriptor(mapping.identity)) is not None:
                    with suppress(OSError, OverflowError, DamagedFile):
                        known[mapping.identity] = _place_in_file(file)
            if place := known[mapping.identity]:
                code_offset, distance = place
                address = mapping.start + code_offset - mapping.file_offset + distance
                self._descriptors[address] = runtime_of(mapping.path)


def _place_in_file(file: int) -> tuple[int, int] | None:
    """Returns where the file's code starts, and how far beyond that the descriptor is loaded."""
    headers = ElfHeaders.of(file)
    code = [s for s in headers.segments() if s.type == PT_LOAD and s.executable]
    address = find_symbol(file, headers, _SYMBOL) if code and headers.wide else None
    return None if address is None else (code[0].offset, address - code[0].address)
