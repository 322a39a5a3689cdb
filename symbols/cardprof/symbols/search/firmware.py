"""Reads the firmware images that the configuration places at an address range."""

import os
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cardprof.common.elf_identity import ELF_MAGIC
from cardprof.common.errors import DamagedFile
from cardprof.host.search_settings import FirmwareImage
from cardprof.symbols.elf import elf_file
from cardprof.symbols.elf.elf_file import ElfFile
from cardprof.symbols.elf.listing import MAX_LISTING_BYTES, Listing
from cardprof.symbols.elf.symbol_table import Addresses, Symbol, SymbolTable, functions_of
from cardprof.symbols.model import Attempt, Explanation
from cardprof.symbols.search.candidates import Places

_NO_FUNCTIONS = "damaged: no functions; give an ELF file with symbols, or nm's output as UTF-8"


class Firmware:
    """One image's symbols, from its configured path or a firmware directory's file of its name."""

    def __init__(self, image: FirmwareImage, places: Places) -> None:
        self.image = image
        self.name = os.path.basename(image.file)
        self.elf_file: ElfFile | None = None
        self.path: Path | None = None
        self._attempts: list[Attempt] = []
        self._table, self._base = SymbolTable.of([]), 0
        named = (
            p
            for index in places.indexes("firmware")
            for p in index.by_name.get(os.fsencode(self.name), ())
        )
        for path in (image.file, *map(os.fsdecode, named)):
            try:
                self._load(Path(path))
                verdict = "placed by the configuration" if self._table else _NO_FUNCTIONS
            except FileNotFoundError:
                verdict = "not found"
            except OSError as error:
                verdict = f"unreadable: {error.strerror}"
            except DamagedFile as error:
                verdict = f"damaged: {error}"
            self._attempts.append(Attempt(path, verdict, rejected=not self._table))
            if self._table:
                self.path = Path(path)
                break

    def _load(self, path: Path) -> None:
        size = self.image.end - self.image.start
        with path.open("rb") as file:
            magic = file.read(4)
            listing = None if magic == ELF_MAGIC else Listing(magic + file.read(MAX_LISTING_BYTES))
        if listing is not None:
            self._place(*listing.code_span())
            self._table = listing.table(self._base + size)
        else:
            self.elf_file = ElfFile(path)
            code = [
                s.address for s in self.elf_file.sections if s.flags & elf_file.SHF_EXECUTE
            ] or [0]
            self._place(min(code), max(code))
            self._table = functions_of(self.elf_file, elf_file.SHT_SYMTAB)

    def _place(self, lowest: int, highest: int) -> None:
        """Sets the link address of the range's start, from where the file has its code.

        The file was linked for its range, or for address 0, or else its code starts the range.
        """
        if self.image.link_address is not None:
            self._base = self.image.link_address
        elif self.image.start <= lowest < self.image.end:
            self._base = self.image.start
        else:
            self._base = 0 if highest < self.image.end - self.image.start else lowest

    def holds(self, addresses: Addresses) -> NDArray[np.bool_]:
        return addresses - np.uint64(self.image.start) < self.image.end - self.image.start

    def link_addresses(self, addresses: Addresses) -> Addresses:
        return addresses - np.uint64(self.image.start) + np.uint64(self._base)

    def symbols(self, addresses: Addresses) -> list[Symbol | None]:
        return self._table.lookup(self.link_addresses(addresses))

    def explanation(self) -> Explanation:
        """Returns why an address in the image's range has no name."""
        if self._table:
            reason = f"no symbol: {self.name} has symbols, but none covers this address"
            fix = "check its start and link_address in the configuration"
        else:
            reason = f"not found: no readable ELF file or listing called {self.name}"
            fix = "correct its path in the configuration, or put it in a firmware directory"
        return Explanation(self.name, reason, fix, tuple(self._attempts))
