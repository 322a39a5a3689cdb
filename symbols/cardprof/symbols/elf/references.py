"""Finds the instructions that take a function's address, on x86-64 and arm64."""

import numpy as np

from cardprof.symbols.elf import elf_file
from cardprof.symbols.elf.elf_file import ElfFile

_REACH_BYTES = 1 << 18  # The code of one source file lies together.
_MOST_INSTRUCTIONS_APART = 16


def nearby(file: ElfFile, target: int) -> list[int]:
    """Returns the addresses of the instructions near `target` that load it into a register.

    Calls count too. It goes by patterns of bytes, so a rare answer is no instruction at all.
    """
    for segment in file.loaded:
        if segment.executable and 0 <= target - segment.address < segment.file_size:
            start = max(target - _REACH_BYTES & ~3, segment.address)
            end = min(target + _REACH_BYTES, segment.address + segment.file_size)
            code = file.read(start - segment.address + segment.offset, end - start)
            if file.headers.machine == elf_file.EM_X86_64:
                return [start + at for at in _on_x86(code, start, target)]
            if file.headers.machine == elf_file.EM_AARCH64:
                return [start + 4 * n for n in _on_arm64(code, start, target)]
    return []


def _on_x86(code: bytes, start: int, target: int) -> list[int]:
    """Returns the offsets of the operands of `lea`, `call` and `mov` that are the target."""
    count = max(len(code) - 5, 0)
    each_byte = np.frombuffer(code, np.uint8)
    second_last, last = each_byte[:count], each_byte[1 : count + 1]
    operands = np.ndarray(count, "<i4", code, min(2, len(code)), (1,)).astype(np.int64)
    is_relative = (second_last == 0x8D) & (last & 0xC7 == 5) | (last == 0xE8)
    is_relative &= operands == target - start - 6 - np.arange(count)
    is_absolute = (last & 0xF8 == 0xB8) & (operands == target)
    return [at + 2 for at in np.flatnonzero(is_relative | is_absolute).tolist()]


def _on_arm64(code: bytes, start: int, target: int) -> list[int]:
    """Returns the numbers of each `adr` and `bl` of the target, and of an `add` after an `adrp`."""
    words = np.frombuffer(code, "<u4", len(code) // 4).astype(np.int64)
    places = start + 4 * np.arange(len(words))
    distances = ((words >> 3 & 0x1FFFFC | words >> 29 & 3) ^ 1 << 20) - (1 << 20)
    is_near = (words >> 24 & 0x9F == 0x10) & (places + distances == target)
    is_call = words == 0x94000000 | (target - places >> 2 & 0x3FFFFFF)
    is_page = (words >> 24 & 0x9F == 0x90) & ((places >> 12) + distances == target >> 12)
    found: list[int] = np.flatnonzero(is_near | is_call).tolist()
    for n in np.flatnonzero(is_page).tolist():
        add = 0x91000000 | (target & 0xFFF) << 10 | (words[n] & 31) << 5
        following = words[n : n + _MOST_INSTRUCTIONS_APART] & ~31
        found += (n + np.flatnonzero(following == add)).tolist()
    return found
