"""Asks a GPU's vendor for the machine code and the lines of its kernels."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol, cast

from cardprof.common import vendors
from cardprof.symbols.dwarf.messages import Chain
from cardprof.symbols.elf.elf_file import ElfFile
from cardprof.symbols.model import CodeLoad
from cardprof.symbols.search.candidates import Places

if TYPE_CHECKING:
    from cardprof.symbols.code.machine_code import Code


class CodeFinder(Protocol):
    def chains(self, load: CodeLoad, offsets: list[int]) -> tuple[list[Chain], str]:
        """Returns the lines at these offsets, and why there are none if that is so."""

    def code(self, load: CodeLoad) -> "Code":
        """Returns the function's machine code, or a `Code` that says why there is none."""


class VendorFiles(Protocol):
    """A vendor's module `code`, as far as it reads binaries."""

    NO_LINES: str  # Why its code has no lines, a semicolon, and how to get them.

    def of_file(self, file: ElfFile) -> "list[Code] | None":
        """Returns the file's functions, or None if it is not for this vendor's GPUs."""

    def has_architecture(self, architecture: str) -> bool:
        """Returns whether this `Code.architecture` is one of the vendor's."""


class VendorCode(VendorFiles, Protocol):
    """The module `code` of a vendor whose GPUs can be sampled."""

    Finder: Callable[[Places], CodeFinder]


class DeviceCode:
    """A `CodeFinder` for any load whose way is `Way.GPU`. It remembers the files that it reads."""

    def __init__(self, places: Places) -> None:
        self._places = places
        self._finders: dict[str, CodeFinder] = {}  # By vendor.

    def chains(self, load: CodeLoad, offsets: list[int]) -> tuple[list[Chain], str]:
        return self._finder(load).chains(load, offsets)

    def code(self, load: CodeLoad) -> "Code":
        return self._finder(load).code(load)

    def _finder(self, load: CodeLoad) -> CodeFinder:
        if load.vendor not in self._finders:
            vendor = vendors.named(load.vendor)
            assert vendor, "only a known vendor's samples are indexed"
            self._finders[load.vendor] = _module(vendor).Finder(self._places)
        return self._finders[load.vendor]


def of_file(file: ElfFile) -> "list[Code] | None":
    """Returns the functions of a GPU's binary, or None if the file is no such thing."""
    answers = (module.of_file(file) for module in _readers())
    return next((functions for functions in answers if functions is not None), None)


def why_no_lines(load: CodeLoad | None, architecture: str) -> str:
    """Returns why a GPU's code has no lines, and how to get them. It is empty for other code."""
    if load and load.vendor and (vendor := vendors.named(load.vendor)):
        return _module(vendor).NO_LINES
    return next((m.NO_LINES for m in _readers() if m.has_architecture(architecture)), "")


def _readers() -> list[VendorFiles]:
    return cast(list[VendorFiles], vendors.code_modules())


def _module(vendor: vendors.Vendor) -> VendorCode:
    return cast(VendorCode, vendor.module("code"))
