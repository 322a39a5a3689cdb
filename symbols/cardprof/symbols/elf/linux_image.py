"""Finds where the code of Linux's image and of its modules lies in their files."""

from cardprof.symbols.elf import elf_file
from cardprof.symbols.elf.elf_file import ElfFile, string_at
from cardprof.symbols.model import Module


def base_from_anchor(module: Module, anchor_in_file: int) -> int:
    """Returns the link address of the module's start. KASLR moved it and the anchor alike."""
    return (anchor_in_file - (module.anchor_address - module.start)) % 2**64


def link_base(module: Module, file: ElfFile) -> int | None:
    """Returns the link address of the module's start, or None if the file lacks the anchor."""
    entries, names = file.symbols(elf_file.SHT_SYMTAB)
    anchor = module.anchor.encode()
    at = -1
    while (at := names.find(anchor + b"\0", at + 1)) >= 0:
        for entry in entries[entries["name"] == at]:
            if string_at(names, at) == anchor:
                return base_from_anchor(module, int(entry["value"]))
    return None


def module_layout(file: ElfFile) -> list[tuple[int, int]]:
    """Returns each code section's number and offset. Linux places them in order, aligned."""
    layout, at = [], 0
    for n, (name, section) in enumerate(zip(file.section_names, file.sections, strict=True)):
        if section.flags & elf_file.SHF_EXECUTE and not name.startswith(b".init"):
            if name.endswith((b".plt", b"ftrace_trampoline")):
                break  # The loader resizes these, so the places of later sections are unknown.
            at = -(-at // max(section.alignment, 1)) * max(section.alignment, 1)
            layout.append((n, at))
            at += section.size
    return [(n, offset) for n, offset in layout if offset < 2**63]
