"""Takes apart what an OpenCL runtime gives as a program's binary."""

import enum
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from cardprof.common.elf_identity import ELF_MAGIC
from cardprof.common.errors import DamagedFile
from cardprof.common.text import text
from cardprof.symbols.elf.elf_file import ElfFile

MAX_BINARY_BYTES = 1 << 30

_POCL_MAGIC = b"poclbin\0"
# A file of PoCL's cache: its path's length, its path, its size and its content. What lies between
# files differs from one version to the next, and is of no use here.
_POCL_FILE = re.compile(rb"(?<=\0\0)/[!-~]{1,1000}?\.(?:so|bc|spv)")
_PTX = re.compile(rb"^[ \t]*\.version[ \t]+\d+\.\d+\b.{0,1000}?\.target\b", re.M | re.S)
_PTX_HEAD_BYTES = 1 << 16
_INNER_SECTIONS = (b".ocl.obj", b".ocl.ir", b".spv", b"SPIRV Object", b".llvmir")
_OLD_GPU_CODE = b"Intel(R) OpenCL Device Binary"  # This section is not marked as code.


class Form(enum.Enum):
    ELF = "machine code"
    LLVM = "LLVM IR"
    SPIRV = "SPIR-V"
    PTX = "PTX"


_MAGICS = {
    ELF_MAGIC: Form.ELF,
    b"BC\xc0\xde": Form.LLVM,
    b"\xde\xc0\x17\x0b": Form.LLVM,
    b"\x03\x02\x23\x07": Form.SPIRV,
    b"\x07\x23\x02\x03": Form.SPIRV,
}


@dataclass(frozen=True)
class Piece:
    """One file of code within a program binary."""

    form: Form
    content: bytes
    path: str = ""  # Within the binary, if it has paths.


def pieces_of(content: bytes) -> list[Piece]:
    """Returns a binary's pieces. Raises DamagedFile if it is damaged or of an unknown kind."""
    if content.startswith(_POCL_MAGIC):
        inner = list(_pocl_files(content))
    elif content.startswith(ELF_MAGIC):
        file = ElfFile(Path(), content)
        inner = [("", content)] if file.has_code or file.section(_OLD_GPU_CODE) else []
        inner += [("", file.data(file.section(name))) for name in _INNER_SECTIONS]
    elif _form(content):
        inner = [("", content)]
    else:
        raise DamagedFile(
            "it holds no program binary of PoCL or Intel's runtime, and no ELF, PTX, SPIR-V or "
            "LLVM bitcode"
        )
    return [Piece(form, data, path) for path, data in inner if (form := _form(data))]


def _form(content: bytes) -> Form | None:
    if form := _MAGICS.get(content[:4]):
        return form
    return (
        Form.PTX if _PTX.search(content[:_PTX_HEAD_BYTES].removeprefix(b"\xef\xbb\xbf")) else None
    )


def _pocl_files(content: bytes) -> Iterator[tuple[str, bytes]]:
    at, is_empty = len(_POCL_MAGIC), True
    while match := _POCL_FILE.search(content, at):
        # The length tells where a path like "/a.so/a.so" really ends.
        (length,) = struct.unpack_from("<I", content, match.start() - 4)
        at, start = match.end(), match.start() + length + 4
        path = content[match.start() : match.start() + length]
        if length < len(match[0]) or not path.isascii() or not text(path).isprintable():
            continue
        size = int.from_bytes(content[start - 4 : start], "little")
        if (at := start + size) > len(content):
            raise DamagedFile("it is truncated")
        is_empty = False
        yield text(path), content[start:at]
    if is_empty:
        raise DamagedFile("it is truncated")
