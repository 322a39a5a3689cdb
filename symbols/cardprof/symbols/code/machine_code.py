"""The machine code of one module or program binary: its bytes, functions, names and lines."""

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property

import numpy as np

from cardprof.common.elf_identity import HASH_PREFIX
from cardprof.common.errors import DamagedFile
from cardprof.common.text import text
from cardprof.symbols import device_code
from cardprof.symbols.disassembly import ARCHITECTURE_OF_ELF
from cardprof.symbols.disassembly.instruction import Instruction
from cardprof.symbols.dwarf.lines import LineFinder, announced
from cardprof.symbols.dwarf.messages import Chain
from cardprof.symbols.elf import elf_file, plt, relocation
from cardprof.symbols.elf.binary import Binary
from cardprof.symbols.elf.elf_file import ElfFile, string_at
from cardprof.symbols.elf.layout import segment_spans
from cardprof.symbols.elf.symbol_table import Addresses, Symbol, functions_of
from cardprof.symbols.jit import code_store
from cardprof.symbols.model import CodeLoad, Function, Kind, Module, Way
from cardprof.symbols.naming import reasons
from cardprof.symbols.naming.demangle import demangle
from cardprof.symbols.naming.spellings import is_singled_out
from cardprof.symbols.search import holders
from cardprof.symbols.search.firmware import Firmware
from cardprof.symbols.search.holders import Need
from cardprof.symbols.search.search import Found, Search

_PATCHED = "Linux patches its own code while it runs, so a few instructions may have been others."
_UNLINKED = "Addresses that the loader fills in show as 0; the names beside them are right."
_SECTION_SYMBOL = 3
_X86_RELATIVE = (2, 4)  # R_X86_64_PC32 and R_X86_64_PLT32.
_LINUX = (Kind.LINUX, Kind.LINUX_MODULE)


class Code:
    """Machine code to annotate. Its addresses are those that a listing shows.

    The subclasses read it from somewhere. This class itself stands for code that was not found.
    """

    architecture = ""  # Empty if it is the card's.
    identity = ""  # The same for the same code, in whichever process.
    caveat = ""  # How the bytes may differ from those that ran.
    file: ElfFile | None = None

    def __init__(self, problem: str = "", shift: int = 0) -> None:
        self.problem = problem  # Why there are no bytes, and the fix.
        self._shift = np.uint64(shift % 2**64)

    def addresses(self, offsets: Addresses) -> Addresses:
        """Returns the address of each of the module's offsets."""
        return offsets + self._shift

    def symbols(self, addresses: Addresses) -> list[Symbol | None]:
        """Returns the function at each address. One known only from unwinding has no name."""
        return [None] * len(addresses)

    def all_symbols(self) -> list[Symbol]:
        return []

    def read(self, start: int, end: int) -> bytes:
        return b""

    def instructions(self) -> list[Instruction]:
        """Returns the instructions of code that cannot be decoded from its bytes alone."""
        return []

    def embedded_sources(self) -> dict[str, bytes]:
        """Returns the source files that the code's own file holds, by their names."""
        return {}

    def source_stamp(self, path: str) -> tuple[int, int] | None:
        """Returns the time and size that a source file had when it was compiled."""
        return None

    def relocated_symbols(self, start: int, end: int) -> dict[int, str]:
        """Returns the symbols that a linker fills in within this range, by their addresses."""
        return {}

    def slot_name(self, address: int) -> str:
        """Returns the name of the symbol that the dynamic linker puts at this address."""
        return ""

    @property
    def debug_file(self) -> ElfFile | None:
        return None

    def debug_addresses(self, addresses: Addresses) -> Addresses:
        """Returns these addresses as `debug_file` has them."""
        return addresses

    def chains(self, finder: LineFinder, addresses: Addresses) -> list[Chain]:
        """Returns the source frames at each address."""
        if not self.debug_file:
            return [()] * len(addresses)
        return finder.read(self.debug_file, self.debug_addresses(addresses))

    def chains_in(
        self, function: Function, finder: LineFinder, addresses: Addresses
    ) -> list[Chain]:
        """Returns the frames that are this function's, since others may share its code."""
        return self.chains(finder, addresses)

    def _set_file(self, file: ElfFile) -> None:
        self.file, machine = file, file.headers.machine
        self.architecture = ARCHITECTURE_OF_ELF.get(machine, f"ELF machine {machine}")


class Linked(Code):
    """A program or shared library."""

    def __init__(self, module: Module, found: Found, search: Search | None = None) -> None:
        super().__init__()
        self._module, self._search, self._binary = module, search, Binary(module, found)
        self.identity = module.identity
        if found.code:
            self._set_file(found.code)
        else:
            why = reasons.for_file(module, Found([], found.attempts))
            reason = why.reason
            if found.files:
                reason = f"not found: a debug file of {module.name} was found, which has no code"
            self.problem = f"{reason}; {why.fix.replace(', or its debug file,', '')}"

    def addresses(self, offsets: Addresses) -> Addresses:
        return self._binary.addresses(offsets) if self._binary.spans else offsets

    def symbols(self, addresses: Addresses) -> list[Symbol | None]:
        if not self._binary.spans:
            return super().symbols(addresses)
        symbols = self._binary.symbols(addresses)
        for n, address in enumerate(addresses.tolist()):
            if not symbols[n] and (entry := self._binary.frame_entry(address)):
                symbols[n] = Symbol(b"", entry.start, end=entry.end)
        return symbols

    def all_symbols(self) -> list[Symbol]:
        return self._binary.all_symbols()

    def read(self, start: int, end: int) -> bytes:
        for offset, size, address in reversed(segment_spans(self.file.loaded)) if self.file else ():
            if self.file and 0 <= start - address < size:
                return self.file.read(offset + start - address, min(end, address + size) - start)
        return b""

    @cached_property
    def _slots(self) -> dict[int, bytes]:
        with suppress(DamagedFile):
            return plt.slots(self.file, lambda _: b"")[0] if self.file else {}
        return {}

    def slot_name(self, address: int) -> str:
        return demangle(self._slots.get(address, b""))

    @cached_property
    def _with_lines(self) -> Binary:
        if not self._search:
            return self._binary
        return Binary(self._module, holders.files_of(self._module, self._search, Need.LINES))

    @property
    def debug_file(self) -> ElfFile | None:
        return self._with_lines.found.dwarf if self._binary.spans else None

    def chains_in(
        self, function: Function, finder: LineFinder, addresses: Addresses
    ) -> list[Chain]:
        if not self._binary.spans:
            return [()] * len(addresses)
        meant = dict.fromkeys(addresses.tolist(), function.name) if is_singled_out(function) else {}
        return finder.in_program(self._with_lines, addresses, meant)


class Moved(Linked):
    """Linux's image, or firmware: linked code whose offsets are not those of a file."""

    def __init__(self, module: Module, found: Found, search: Search | None, shift: int) -> None:
        super().__init__(module, found, search)
        self._shift = np.uint64(shift % 2**64)

    def addresses(self, offsets: Addresses) -> Addresses:
        return offsets + self._shift


class ObjectSection(Code):
    """One section of an ELF object. Addresses count from its start."""

    def __init__(self, file: ElfFile, section: int, live: bytes = b"", offset: int = 0) -> None:
        super().__init__()
        if section >= len(file.sections):
            raise DamagedFile("the announced section is not in the object")
        self._set_file(file)
        self._file, self._section, self._offset = file, section, np.uint64(offset)
        self._bytes = live or file.data(file.sections[section])
        self._table = functions_of(file, elf_file.SHT_SYMTAB, section)
        self.identity = f"{hashlib.sha256(file.read(0, file.size)).hexdigest()}:{section}"
        if not self._bytes:
            self.problem = "not recorded: the object that the runtime announced has no code in it"
        elif not live and self._relocated_symbols:
            self.caveat = _UNLINKED

    def addresses(self, offsets: Addresses) -> Addresses:
        return offsets - self._offset

    def symbols(self, addresses: Addresses) -> list[Symbol | None]:
        return self._table.lookup(addresses)

    def all_symbols(self) -> list[Symbol]:
        return self._table.all()

    def read(self, start: int, end: int) -> bytes:
        return self._bytes[start:end]

    @cached_property
    def _relocated_symbols(self) -> dict[int, str]:
        return dict(self._relocations()) if self._file.headers.wide else {}

    def _relocations(self) -> Iterator[tuple[int, str]]:
        file = self._file
        symbols, strings = file.symbols(elf_file.SHT_SYMTAB)
        fields = [("at", "u8"), ("info", "u8"), ("addend", "i8")]
        for table in file.sections:
            if table.type != elf_file.SHT_RELA or table.info != self._section:
                continue
            for at, info, addend in file.view(file.data(table), fields).tolist():
                if (number := info >> 32) < len(symbols):
                    entry = symbols[number]
                    name = demangle(string_at(strings, int(entry["name"])))
                    if entry["info"] & 15 == _SECTION_SYMBOL:
                        name = self._in_section(int(entry["section"]), addend, info & 0xFFFFFFFF)
                    yield at, name

    def _in_section(self, section: int, addend: int, kind: int) -> str:
        """Returns the name for a reference to a place in a section, as to a static function."""
        if section >= len(self._file.sections):
            return ""
        if self.architecture == "x86_64" and kind in _X86_RELATIVE:
            addend += 4  # These count from the end of their field.
        offset = addend % 2**64
        if section == self._section:
            (symbol,) = self._table.lookup(np.array([offset], np.uint64))
            if symbol and symbol.start == offset:
                return demangle(symbol.name)
        name = text(self._file.section_names[section])
        return f"{name}+{offset:#x}" if offset else name

    def relocated_symbols(self, start: int, end: int) -> dict[int, str]:
        return {at: name for at, name in self._relocated_symbols.items() if start <= at < end}

    @cached_property
    def _linked(self) -> tuple[ElfFile, list[int]]:
        return relocation.linked(self._file)

    @property
    def debug_file(self) -> ElfFile | None:
        return self._linked[0] if self._file.has_dwarf else None

    def debug_addresses(self, addresses: Addresses) -> Addresses:
        return addresses + np.uint64(self._linked[1][self._section])


class Method(Code):
    """One piece that a runtime announced by itself."""

    def __init__(self, load: CodeLoad, address: int) -> None:
        super().__init__()
        self._load, self._start = load, min(address, 2**64 - 1 - load.size)
        self.identity = hashlib.sha256(
            b"%s\0%d\0%s" % (load.name, load.size, load.code)
        ).hexdigest()
        if load.way == Way.PERF_MAP:
            self.problem = (
                "not recorded: a perf map gives only names; have the runtime write a jitdump, "
                "which has the code too"
            )
        elif not load.code:
            self.problem = f"not recorded: it was announced through {load.way.value} without code"

    def addresses(self, offsets: Addresses) -> Addresses:
        return offsets + np.uint64(self._start)

    def symbols(self, addresses: Addresses) -> list[Symbol | None]:
        symbol = Symbol(self._load.name, self._start, end=self._start + self._load.size)
        return [symbol if symbol.start <= at < symbol.end else None for at in addresses.tolist()]

    def read(self, start: int, end: int) -> bytes:
        return self._load.code[start - self._start : end - self._start]

    def chains(self, finder: LineFinder, addresses: Addresses) -> list[Chain]:
        return announced(self._load, addresses - np.uint64(self._start))


def of_file(file: ElfFile) -> list[Code]:
    """Returns the code in a file that no recording mapped."""
    if (functions := device_code.of_file(file)) is not None:
        return functions
    if not file.is_relocatable and file.loaded:
        identity = file.identity or HASH_PREFIX + hashlib.sha256(file.content or b"").hexdigest()
        return [Linked(Module(Kind.FILE, identity=identity), Found([file]))]
    sections = enumerate(file.sections)
    return [
        ObjectSection(file, n) for n, s in sections if s.flags & elf_file.SHF_EXECUTE and s.size
    ]


def of_module(module: Module, offset: int, search: Search) -> Code:
    """Returns the part of the module that has this offset."""
    try:
        ((_, holder),) = holders.parts(module, np.array([offset], np.uint64), search, Need.CODE)
        code = _of_holder(holder, module, offset, search)
    except (DamagedFile, OSError) as error:
        return Code(f"damaged: the file of {module.name} cannot be read: {error}")
    if holder and module.kind in _LINUX:
        code.caveat = _PATCHED
    return code


def _of_holder(holder: holders.Holder, module: Module, offset: int, search: Search) -> Code:
    files = search.places.result_files
    match holder:
        case holders.OnDevice(load):
            return search.device_code.code(load)
        case holders.Announcement(load):
            return Method(code_store.whole(load, files), module.start)
        case holders.Program(binary):
            return Linked(module, binary.found, search)
        case holders.LinuxImage(_, base):
            return Moved(module, holders.files_of(module, search, Need.CODE), search, base)
        case holders.Section(file, number, start):
            live = code_store.whole(module.load, files).code if module.load else b""
            return ObjectSection(file, number, live, start)
        case Firmware():
            return _of_firmware(holder, offset)
    if module.kind == Kind.LINUX and not module.anchor_address:  # Its start is only a lower bound.
        why = reasons.for_file(module, Found())
        return Code(f"{why.reason}; {why.fix}", module.start)
    if module.kind in _LINUX:
        return Code(
            f"not found: Linux's code is not recorded; put this build's {module.name} in a folder "
            "and run `cardprof resolve RESULT --search-dir firmware=DIR`"
        )
    why = reasons.for_address(module)
    return Code(f"{why.reason}; {why.fix}")


def _of_firmware(firmware: Firmware, address: int) -> Code:
    if not firmware.elf_file:
        return Code(f"not found: {firmware.name} is not an ELF file, so it has no code")
    image = Module(Kind.FILE, firmware.name.encode(), firmware.image.file)
    shift = int(firmware.link_addresses(np.array([address], np.uint64))[0]) - address
    return Moved(image, Found([firmware.elf_file]), None, shift)
