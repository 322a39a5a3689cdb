"""Rebuilds an ELF file from a process's memory, when the file itself is out of reach.

Only what was loaded comes back: code, unwind tables and exported symbols.
"""

import os
import struct

from cardprof.agent.system_calls import memory_file
from cardprof.common.chunks import PART_BYTES
from cardprof.common.elf_identity import PT_DYNAMIC, PT_LOAD, ElfHeaders, Segment
from cardprof.common.errors import DamagedFile
from cardprof.proto.raw_pb2 import Mapping

MAX_BYTES = 256 << 20
# PLTGOT, HASH, STRTAB, SYMTAB, RELA, REL, JMPREL, GNU_HASH: glibc adds the load address to these.
_POINTER_TAGS = {3, 4, 5, 6, 7, 17, 23, 0x6FFFFEF5}


def rebuild(mapping: Mapping, tid: int) -> int:
    """Returns a descriptor of the rebuilt file. `tid` is a living thread of the process."""
    with open(f"/proc/{tid}/mem", "rb", buffering=0) as memory:
        base = _header_address(mapping, tid)
        headers = ElfHeaders(lambda size, offset: os.pread(memory.fileno(), size, base + offset))
        segments = headers.segments()
        loaded = [segment for segment in segments if segment.type == PT_LOAD]
        if not loaded or sum(s.file_size + s.offset for s in loaded) > MAX_BYTES * len(loaded):
            raise DamagedFile("it is too large to copy from memory")
        bias = base - loaded[0].address + loaded[0].offset
        with open(memory_file(b"image"), "r+b", buffering=0) as image:
            for segment in loaded:
                memory.seek(bias + segment.address)
                image.seek(segment.offset)
                for done in range(0, segment.file_size, PART_BYTES):
                    image.write(memory.read(min(PART_BYTES, segment.file_size - done)))
            for segment in segments:
                if segment.type == PT_DYNAMIC:
                    _undo_relocation(image.fileno(), headers, segment, bias)
            # The section table was never loaded.
            os.pwrite(image.fileno(), *((bytes(8), 40) if headers.wide else (bytes(4), 32)))
            os.pwrite(image.fileno(), bytes(4), 60 if headers.wide else 48)
            return os.dup(image.fileno())


def _header_address(mapping: Mapping, tid: int) -> int:
    """Returns the nearest address, at or below this mapping, of the same file's first page."""
    first_pages: dict[bytes, int] = {}
    with open(f"/proc/{tid}/maps", "rb") as maps:
        for line in maps:
            span, _, offset, _, inode, *_ = line.split(maxsplit=5)
            start, end = (int(bound, 16) for bound in span.split(b"-"))
            if not int(offset, 16):
                first_pages[inode] = start
            if start <= mapping.start < end and inode in first_pages:
                return first_pages[inode]
    raise DamagedFile("it is no longer mapped")


def _undo_relocation(image: int, headers: ElfHeaders, dynamic: Segment, bias: int) -> None:
    entry = struct.Struct(headers.order + ("QQ" if headers.wide else "II"))
    table = os.pread(image, min(dynamic.file_size, 1 << 16), min(dynamic.offset, MAX_BYTES))
    for at in range(0, len(table) - entry.size + 1, entry.size):
        tag, value = entry.unpack_from(table, at)
        if tag in _POINTER_TAGS and 0 < bias <= value:
            os.pwrite(image, entry.pack(tag, value - bias), dynamic.offset + at)
