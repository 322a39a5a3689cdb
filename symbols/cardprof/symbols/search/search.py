"""Judges candidate files, and gathers a module's code, symbols and DWARF from those that match."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Self

from msgspec.structs import replace

from cardprof.common.elf_identity import HASH_PREFIX
from cardprof.common.errors import DamagedFile
from cardprof.common.text import text
from cardprof.symbols.device_code import DeviceCode
from cardprof.symbols.elf import elf_file
from cardprof.symbols.elf.elf_file import ElfFile
from cardprof.symbols.elf.symbol_table import SymbolTable, functions_of, has_local_functions
from cardprof.symbols.model import Attempt, Kind, Module
from cardprof.symbols.search.candidates import Candidate, Places
from cardprof.symbols.search.firmware import Firmware
from cardprof.symbols.search.fit import misfit

WRONG_BUILD, DAMAGED = "wrong build", "damaged"


@dataclass
class Found:
    """What the search for one module gave."""

    files: list[ElfFile] = field(default_factory=list)  # All that match, best place first.
    attempts: list[Attempt] = field(default_factory=list)
    listings: list[Path] = field(default_factory=list)  # Used if no ELF file had symbols.
    # For a module that the recording does not identify:
    assumed_build: str = ""  # What the user has vouched for,
    assumable: Path | None = None  # or else a file for which they could.

    @property
    def code(self) -> ElfFile | None:
        """The file with the machine code. One with sections is better than one from memory."""
        with_code = [file for file in self.files if file.has_code]
        return max(with_code, key=lambda file: bool(file.sections), default=None)

    @property
    def dwarf(self) -> ElfFile | None:
        return next((file for file in self.files if file.has_dwarf), None)

    def was_rejected_as(self, verdict: str, ignoring: str = "") -> bool:
        """Returns whether a file other than `ignoring` got a verdict that starts like this."""
        return any(a.verdict.startswith(verdict) and a.path != ignoring for a in self.attempts)


class Search:
    """Finds the files of modules, and remembers them until it is closed."""

    def __init__(self, places: Places) -> None:
        self.places = places
        self._objects: dict[str, ElfFile] = {}
        self._tables: dict[tuple[ElfFile, int], SymbolTable] = {}
        self._found: dict[tuple[str, bytes, bool], Found] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Drops the files that were found, and what was read of them."""
        self._found.clear()
        self._objects.clear()
        self._tables.clear()
        for name in ("device_code", "firmware"):
            vars(self).pop(name, None)
        ElfFile.symbols.cache_clear()

    @cached_property
    def device_code(self) -> DeviceCode:
        return DeviceCode(self.places)

    @cached_property
    def firmware(self) -> list[Firmware]:
        return [Firmware(image, self.places) for image in self.places.settings.firmware]

    def recorded_object(self, identity: str) -> ElfFile:
        """Returns an object that a JIT announced. Raises DamagedFile or OSError."""
        if identity not in self._objects:
            self._objects[identity] = ElfFile(self.places.result_files.path(identity))
        return self._objects[identity]

    def section_symbols(self, file: ElfFile, section: int) -> SymbolTable:
        """Returns a section's functions, which are read once however many processes load it."""
        if (file, section) not in self._tables:
            self._tables[file, section] = functions_of(file, elf_file.SHT_SYMTAB, section)
        return self._tables[file, section]

    def find(self, module: Module, with_dwarf: bool = False) -> Found:
        """Returns the module's files, and every attempt.

        It goes on until it has the code, the symbols and, if asked, the DWARF. So a wrong build or
        a stripped copy never ends it.
        """
        key = (module.identity, module.path, with_dwarf)
        if key not in self._found:
            found = self._found[key] = Found()
            if assumption := self.places.assumption(module):
                found.assumed_build = assumption.build
                module = replace(module, identity=assumption.build)
            elif module.kind == Kind.FILE and not module.identity:
                self._try_namesakes(module, found)
            seen: set[object] = set()
            has_symbols = has_dwarf = False
            for candidate in self._candidates(module, found):
                if file := self._try(candidate, module, found, seen):
                    has_symbols |= file.is_relocatable or has_local_functions(file)
                    has_dwarf |= file.has_dwarf
                    if found.code and has_symbols and (has_dwarf or not with_dwarf):
                        break
        return self._found[key]

    def _try_namesakes(self, module: Module, found: Found) -> None:
        """Notes which files of an unidentified module's name fit its mappings. None is used."""
        for path in self.places.namesakes(module):
            try:
                problem = misfit(ElfFile(path), module)
            except (OSError, DamagedFile):
                continue
            verdict = f"{WRONG_BUILD}: {problem}"
            if not problem:
                verdict = "unconfirmed: it fits the mappings, but nothing shows that it is what ran"
                found.assumable = found.assumable or path
            found.attempts.append(Attempt(text(bytes(path)), verdict))

    def _candidates(self, module: Module, found: Found) -> Iterator[Candidate]:
        """Yields the candidates in order. The later ones depend on what is `found` by then."""
        if not module.identity:
            return
        yield from self.places.nearby(module)
        if found.code and (link := found.code.debug_link):
            yield from self.places.by_debug_link(module, link[0])
        if found.code and module.identity.startswith(HASH_PREFIX):
            yield from self.places.without_build_id(module)
        yield from self.places.on_servers(module.identity, "debuginfo")
        if not found.code:
            yield from self.places.on_servers(module.identity, "executable")

    def _try(
        self, candidate: Candidate, module: Module, found: Found, seen: set[object]
    ) -> ElfFile | None:
        """Returns the candidate's file if it is a new match, and adds the attempt to `found`."""
        try:
            path = candidate.get()
            state = path.stat()
            # Without a build id, a file can be judged anew once the program itself is known.
            can_compare_code = bool(found.code) and HASH_PREFIX in module.identity
            if (key := (state.st_dev, state.st_ino, can_compare_code)) in seen:
                return None
            seen.add(key)
            if not path.is_file():
                raise DamagedFile("it is not a regular file")
            file = ElfFile(path)
            if any(file.path == other.path for other in found.files):
                return None
            verdict = _mismatch(file, module, found.code)
            if not verdict:
                found.attempts.append(Attempt(candidate.label, _contents(file)))
                found.attempts[:-1] = [a for a in found.attempts[:-1] if a.path != candidate.label]
                found.files.append(file)
                return file
        except (FileNotFoundError, NotADirectoryError):
            verdict = "not found"
        except (OSError, ValueError) as error:
            verdict = f"unreadable: {getattr(error, 'strerror', None) or error}"
        except DamagedFile as error:
            verdict = f"{DAMAGED}: {error}"
        is_failed_guess = candidate.quiet and verdict.startswith(("not found", WRONG_BUILD))
        if not is_failed_guess:
            found.attempts[:] = [a for a in found.attempts if a.path != candidate.label]
            found.attempts.append(
                Attempt(candidate.label, verdict, rejected=verdict != "not found")
            )
        return None


def _mismatch(file: ElfFile, module: Module, code: ElfFile | None) -> str:
    """Returns why `file` is not of the module's build, or nothing."""
    if module.identity.startswith(HASH_PREFIX) and code and not file.headers.build_id():
        if _layout(file) != _layout(code):
            return f"{WRONG_BUILD}: its code is laid out differently from that of {module.identity}"
        if file.has_code and _layout(file) and _code_bytes(file) == _code_bytes(code):
            return ""
        if link := code.debug_link:
            if (checksum := _checksum(file.path)) == link[1]:
                return ""
            return f"{WRONG_BUILD}: its checksum is {checksum:08x}, the debuglink's {link[1]:08x}"
    # Old versions of perf pad short build ids with zeros.
    if file.identity.ljust(40, "0") == module.identity.ljust(40, "0"):
        return ""
    return f"{WRONG_BUILD}: it is {file.identity or 'without an id'}, but {module.identity} ran"


def _contents(file: ElfFile) -> str:
    """Returns the verdict on a file of the right build. Raises DamagedFile if its tables are."""
    file.symbols(elf_file.SHT_DYNSYM)
    if file.is_relocatable or has_local_functions(file):
        return "matches, with symbols" + (" and lines" if file.has_dwarf else "")
    if file.mini_debug_info():
        return "matches, with MiniDebugInfo"
    return "matches, but is stripped"


def _layout(file: ElfFile) -> list[tuple[int, int]]:
    return [(s.address, s.size) for s in file.sections if s.flags & elf_file.SHF_EXECUTE]


def _code_bytes(file: ElfFile) -> list[bytes]:
    return [file.data(s) for s in file.sections if s.flags & elf_file.SHF_EXECUTE]


def _checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            checksum = zlib.crc32(block, checksum)
    return checksum
