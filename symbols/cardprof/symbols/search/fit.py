"""Tells whether a file could have made a module's mappings, for a recording without build ids.

A mapping is known only to the page. So a file that does not fit is the wrong one, but one that
fits may still be another build.
"""

from cardprof.symbols.elf.elf_file import ElfFile
from cardprof.symbols.model import Module

_PAGE_SIZES = (4096, 16384, 65536)
_ET_EXEC = 2


def misfit(file: ElfFile, module: Module) -> str:
    """Returns why the file cannot be the one that the module's process mapped, or nothing."""
    code = [segment for segment in file.loaded if segment.executable]
    if not (code and file.has_code):
        return "it holds no code that can be loaded, as the program or library itself does"
    if not any(_has_mappings(file, module, page) for page in _PAGE_SIZES):
        offset, size = max(module.mapped, key=lambda mapping: mapping[1], default=(0, 0))
        return (
            f"its code has {code[0].file_size:,} bytes at offset {code[0].offset:#x}, but the "
            f"recording mapped {size:,} bytes at offset {offset:#x}"
        )
    first, last = file.loaded[0], file.loaded[-1]
    is_where_it_ran = first.address & -_PAGE_SIZES[-1] <= module.start <= last.address
    if file.headers.type == _ET_EXEC and not is_where_it_ran:
        return f"it is linked to run at {first.address:#x}, but the code ran at {module.start:#x}"
    return ""


def _has_mappings(file: ElfFile, module: Module, page: int) -> bool:
    """Returns whether loading the file with pages of this size gives the module's mappings."""

    def in_pages(start: int, size: int) -> tuple[int, int]:
        return start & -page, (start + size + page - 1 & -page) - (start & -page)

    if module.path == b"[vdso]":
        return module.mapped == {in_pages(0, file.size)}
    first, last = file.loaded[0], file.loaded[-1]
    spans = [in_pages(s.offset, s.file_size) for s in file.loaded if s.executable]
    if first.executable:  # A loader reserves the whole image by mapping the first segment.
        image_size = in_pages(first.address, last.address + last.memory_size - first.address)[1]
        spans.append((first.offset & -page, image_size))
    # mprotect cuts a mapping into pieces, and may make any part of the file executable.
    starts = {offset for offset, _ in module.mapped}
    ends = {offset + size for offset, size in module.mapped}
    limit = max(in_pages(0, file.size)[1], *(offset + size for offset, size in spans))
    is_seen = any(offset in starts and offset + size in ends for offset, size in spans)
    return is_seen and max(ends) <= limit
