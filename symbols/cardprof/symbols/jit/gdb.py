"""Reads ELF objects from GDB's JIT interface, whose sections carry their run-time addresses."""

import struct
from collections.abc import Iterator

from cardprof.common.elf_identity import ElfHeaders, Section
from cardprof.common.errors import DamagedFile
from cardprof.symbols.elf.elf_file import SHF_EXECUTE
from cardprof.symbols.jit.events import MAX_RECORD_BYTES, Appeared, Event, ReaderContext, Window
from cardprof.symbols.model import CodeLoad, Way

_SECTION_TABLE_FIELD, _SECTION_BYTES, _ADDRESS_FIELD = 40, 64, 16
_LLVMPIPE_ENTRY = b"cs_co_variant"


def code_sections(image: bytes) -> list[tuple[int, Section]]:
    """Returns the number and header of each section of an object that holds code."""
    sections = ElfHeaders(lambda size, offset: image[offset : offset + size]).sections()
    return [(n, s) for n, s in enumerate(sections) if s.flags & SHF_EXECUTE and s.size]


def without_addresses(image: bytes) -> bytes:
    """Returns a 64-bit object as its compiler made it, before LLVM noted where it placed it.

    It is then the same wherever it is loaded, and the same as in its program's binary.
    """
    headers = ElfHeaders(lambda size, offset: image[offset : offset + size])
    if not headers.wide:
        return image
    unplaced = bytearray(image)
    (table_at,) = struct.unpack_from(headers.order + "Q", image, _SECTION_TABLE_FIELD)
    for number in range(len(headers.sections())):
        struct.pack_into("Q", unplaced, table_at + number * _SECTION_BYTES + _ADDRESS_FIELD, 0)
    return bytes(unplaced)


class GdbReader:
    def __init__(self, context: ReaderContext) -> None:
        self.note = ""
        self._context = context
        self._buffer = bytearray()

    def feed(self, data: bytes, window: Window) -> Iterator[Event]:
        self._buffer += data
        while len(self._buffer) >= 8:
            if (size := int.from_bytes(self._buffer[:8], "little")) > MAX_RECORD_BYTES:
                raise DamagedFile("an object has an impossible size")
            if len(self._buffer) < 8 + size:
                return
            image = bytes(self._buffer[8 : 8 + size])
            del self._buffer[: 8 + size]
            try:
                placed = [(n, section) for n, section in code_sections(image) if section.address]
            except DamagedFile:
                self.note = "an object was freed or damaged before it was read"
                continue
            identity = self._context.keep_object(image) if placed else ""
            for n, section in placed:
                load = CodeLoad(Way.GDB, section.size, object_identity=identity, section=n)
                load.is_any_kernel = _LLVMPIPE_ENTRY in image
                yield Appeared(window, section.address, load, may_be_delayed=False)

    def finish(self, window: Window) -> Iterator[Event]:
        return iter(())
