"""Makes a stand-in for a vendor's libOpenCL: a library with the same exports, that traces calls.

It starts from the template shims/opencl/stand_in.c, which exports every OpenCL function. The copy
keeps only those that the vendor has, under the vendor's symbol versions. It depends on the vendor's
library, so the dynamic linker finds every other export there.
"""

import struct
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from cardprof.agent.launch import shared_library as elf
from cardprof.agent.launch.shared_library import SharedLibrary, Version
from cardprof.common.elf_identity import PT_DYNAMIC, PT_LOAD
from cardprof.common.errors import DamagedFile
from cardprof.common.native import native_path

FUNCTION_PREFIX = b"cl"

_TEMPLATE = "libcardprof_opencl_stand_in.so"
# The template's `room`.
_ROOM_START = b"cardprof fills this in\0"
_PATH_BYTES, _TABLE_BYTES = 4096, 32768

_DT_STRTAB, _DT_STRSZ, _DT_VERDEF, _DT_VERDEFNUM = 5, 10, 0x6FFFFFFC, 0x6FFFFFFD
_REPLACED_TAGS = (_DT_STRTAB, _DT_STRSZ, elf.DT_SONAME)
_SEGMENTS_AT = struct.Struct("=32xQ")
_SEGMENT_BYTES = 56
_SEGMENT_PLACE = struct.Struct("=5Q")  # After its type and flags: offset, addresses and sizes.


class Vendor(NamedTuple):
    """What a stand-in must share with the vendor's library."""

    path: bytes
    soname: bytes
    versions: list[Version]
    functions: Mapping[bytes, int]  # The number of each one's version.


class Template:
    """The built library from which each stand-in is made."""

    def __init__(self) -> None:
        self._content = content = Path(native_path(_TEMPLATE)).read_bytes()
        self._library = SharedLibrary(lambda size, offset: content[offset : offset + size])
        # The template's numbers for the versions that it needs of libc stay as they are.
        self._version_shift = max(self._library.symbol_versions())

    def fitted(self, vendor: Vendor, layer_path: bytes) -> bytes:
        """Returns a stand-in's content. Raises DamagedFile if the vendor's tables do not fit."""
        image = bytearray(self._content)
        self._choose_exports(image, vendor)
        room_at = image.index(_ROOM_START)
        tables_at = room_at + 2 * _PATH_BYTES
        segments = self._library.headers.segments()
        home = next(
            s for s in segments if s.type == PT_LOAD and 0 <= room_at - s.offset < s.file_size
        )
        address = tables_at - home.offset + home.address
        tables, tags_at = self._linking_tables(vendor, address)
        if len(tables) > _TABLE_BYTES or max(len(vendor.path), len(layer_path)) >= _PATH_BYTES:
            raise DamagedFile("its path or its symbol versions are too long")
        room = b"".join(path.ljust(_PATH_BYTES, b"\0") for path in (vendor.path, layer_path))
        image[room_at : tables_at + len(tables)] = room + tables

        number = [segment.type for segment in segments].index(PT_DYNAMIC)
        at = _SEGMENTS_AT.unpack_from(image)[0] + number * _SEGMENT_BYTES + 8
        start, size = address + tags_at, len(tables) - tags_at
        _SEGMENT_PLACE.pack_into(image, at, tables_at + tags_at, start, start, size, size)
        return bytes(image)

    def _version_number(self, vendors_number: int) -> int:
        if vendors_number <= elf.UNVERSIONED:
            return elf.UNVERSIONED
        if vendors_number + self._version_shift >= 1 << 15:
            raise DamagedFile("its symbol versions are damaged")
        return vendors_number + self._version_shift

    def _choose_exports(self, image: bytearray, vendor: Vendor) -> None:
        symbols, versions = map(self._library.section, (elf.SHT_DYNSYM, elf.SHT_VERSYM))
        assert symbols and versions
        for export in self._library.exports(FUNCTION_PREFIX):
            if export.name in vendor.functions:
                number = self._version_number(vendor.functions[export.name])
                struct.pack_into("=H", image, versions.offset + 2 * export.row, number)
            else:
                at = symbols.offset + export.row * elf.SYMBOL.size
                image[at : at + elf.SYMBOL.size] = bytes(elf.SYMBOL.size)

    def _linking_tables(self, vendor: Vendor, address: int) -> tuple[bytes, int]:
        """Returns the versions, names and tags for this address, and where the tags start."""
        names = bytearray(self._library.name_table())

        def added(name: bytes) -> int:
            names.extend(name + b"\0")
            return len(names) - len(name) - 1

        versions = bytearray()
        for count, version in enumerate(vendor.versions, 1):
            step = elf.VERSION.size + elf.VERSION_NAME.size if count < len(vendor.versions) else 0
            number = self._version_number(version.number)
            versions += elf.VERSION.pack(
                1, version.flags, number, 1, version.hash, elf.VERSION.size, step
            )
            versions += elf.VERSION_NAME.pack(added(version.name), 0)

        tags = [(elf.DT_NEEDED, added(vendor.path))]
        if vendor.soname:
            tags.append((elf.DT_SONAME, added(vendor.soname)))
        if vendor.versions:
            tags += [(_DT_VERDEF, address), (_DT_VERDEFNUM, len(vendor.versions))]
        tags += [tag for tag in self._library.tags if tag[0] not in _REPLACED_TAGS]
        tags += [(_DT_STRTAB, address + len(versions)), (_DT_STRSZ, len(names)), (0, 0)]
        tables = versions + names
        tables += bytes(-len(tables) % 8)
        return bytes(tables) + b"".join(elf.TAG.pack(*tag) for tag in tags), len(tables)
