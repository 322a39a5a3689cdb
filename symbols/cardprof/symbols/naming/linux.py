"""Finds the symbols of the card's Linux image and its modules."""

import os
from functools import cached_property
from pathlib import Path

import numpy as np

from cardprof.common.text import text
from cardprof.symbols.elf.linux_image import base_from_anchor
from cardprof.symbols.elf.listing import MAX_LISTING_BYTES, Kallsyms, Listing
from cardprof.symbols.elf.symbol_table import Addresses, Symbol
from cardprof.symbols.model import Attempt, Kind, Module
from cardprof.symbols.naming.elf_symbols import in_elf_files
from cardprof.symbols.search import holders
from cardprof.symbols.search.holders import Need
from cardprof.symbols.search.search import WRONG_BUILD, Found, Search

_LISTING_NAMES = (b"system.map", b"kallsyms")
_END_SYMBOLS = (b"_etext", b"_edata", b"_end")


class LinuxSymbols:
    """Asks the recorded kallsyms, then ELF files, and then listings such as System.map."""

    def __init__(self, search: Search) -> None:
        self._search = search

    @cached_property
    def _kallsyms(self) -> Kallsyms:
        return Kallsyms(self._search.places.result_files.kallsyms())

    def symbols(self, module: Module, offsets: Addresses) -> tuple[list[Symbol | None], Found]:
        """Returns the symbol at each offset, and what the search found and tried."""
        if module.kind == Kind.LINUX and not module.anchor_address:
            return [None] * len(offsets), Found()
        name = module.file_name.removesuffix(b".ko") if module.kind == Kind.LINUX_MODULE else b""
        addresses = offsets + np.uint64(module.start)
        listing = self._kallsyms.before(addresses)
        if table := listing.table(module.start + module.size, name.replace(b"-", b"_")):
            symbols = table.lookup(addresses)
            return symbols, Found([], [Attempt("the card's kallsyms", "matches, with symbols")])
        found = holders.files_of(module, self._search, Need.SYMBOLS)
        if any(symbols := in_elf_files(module, offsets, self._search)):
            return symbols, found
        found = Found(found.files, list(found.attempts))
        if module.kind == Kind.LINUX:
            return self._in_listings(module, offsets, found), found
        return [None] * len(offsets), found

    def _in_listings(self, module: Module, offsets: Addresses, found: Found) -> list[Symbol | None]:
        """Returns the symbols from the first listing that fits, and adds the tries to `found`."""
        for index in self._search.places.indexes("firmware"):
            for name in (
                n for n in index.by_name if any(part in n.lower() for part in _LISTING_NAMES)
            ):
                for path in index.by_name[name]:
                    try:
                        with open(path, "rb") as file:
                            listing = Listing(file.read(MAX_LISTING_BYTES))
                        verdict = self._mismatch(module, listing, path)
                    except OSError as error:
                        verdict = f"unreadable: {error.strerror}"
                    found.attempts.append(
                        Attempt(text(path), verdict or "matches, with symbols", bool(verdict))
                    )
                    if not verdict:
                        found.listings.append(Path(os.fsdecode(path)))
                        anchor = listing.address_of(module.anchor.encode()) or 0
                        base = base_from_anchor(module, anchor)
                        return listing.table(base + module.size).lookup(offsets + np.uint64(base))
        return [None] * len(offsets)

    def _mismatch(self, module: Module, listing: Listing, path: bytes) -> str:
        """Returns why a listing is not that of the Linux that ran, or nothing.

        A listing has no build id, so the size of the image's code is compared instead.
        """
        if not (anchor := listing.address_of(module.anchor.encode())):
            return f"damaged: it gives no address for {module.anchor}"
        recorded = module.start + module.size - module.anchor_address
        sizes = [end - anchor for name in _END_SYMBOLS if (end := listing.address_of(name))]
        if recorded in sizes:
            return ""
        release = self._search.places.linux_release
        # Old versions of perf recorded no real size, which leaves only the name to go by.
        recorded_end = module.start + module.size
        if recorded_end >= 2**64 - 4096 or recorded_end in (2**32 - 1, 2**32):
            if release and os.path.basename(path).endswith(b"-" + release):
                return ""
            return (
                "unidentified: the recording has nothing to check it against; if it is of the "
                f"Linux that ran, rename it to System.map-{text(release)}"
            )
        size = f"{sizes[0]:#x}" if sizes else "unknown"
        return f"{WRONG_BUILD}: its code's size is {size}, but {recorded:#x} ran"
