"""The source that agent/shims/cuda/nvrtc.c put into a cubin, as names and texts that end in 0."""

from cardprof.common.text import text
from cardprof.symbols.elf import elf_file
from cardprof.symbols.elf.elf_file import ElfFile, string_at

_SYMBOL = b"cardprof_source"


def embedded(file: ElfFile) -> dict[str, bytes]:
    """Returns each text by its name. A name that linked programs gave to several is left out."""
    texts: dict[str, set[bytes]] = {}
    entries, names = file.symbols(elf_file.SHT_SYMTAB)
    for at, _, _, section, start, size in entries.tolist():
        if 0 < section < len(file.sections) and _SYMBOL in string_at(names, at):
            parts = file.data(file.sections[section])[start : start + size].split(b"\0")
            for name, content in zip(parts[::2], parts[1::2], strict=False):
                texts.setdefault(text(name), set()).add(content)
    return {name: each.pop() for name, each in texts.items() if name and len(each) == 1}
