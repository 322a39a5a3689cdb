"""The listings of kernels that have no samples: from programs' binaries, or as they were loaded."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from cardprof.analysis.code.builder import Builder
from cardprof.analysis.code.listing import Listing, Origin
from cardprof.analysis.code.programs import GENERIC, pocl_variant
from cardprof.analysis.code.reader import Reader
from cardprof.common.errors import CardprofError, DamagedFile
from cardprof.common.runtimes import KEEP_BINARIES_VARIABLE
from cardprof.common.text import text
from cardprof.results.result import Card
from cardprof.symbols.code import machine_code as codes
from cardprof.symbols.code.intermediate import Intermediate
from cardprof.symbols.code.machine_code import Code
from cardprof.symbols.code.program_binary import Form, Piece, pieces_of
from cardprof.symbols.dwarf.sources import Captured
from cardprof.symbols.elf.elf_file import ElfFile
from cardprof.symbols.elf.symbol_table import Symbol
from cardprof.symbols.model import DYNAMIC, Function, Kind, Module
from cardprof.symbols.naming.demangle import demangle, kernel_name

Wanted = Callable[[str], bool]  # Of a kernel's name.

_POCL_COMPILES = f"record with `--env {KEEP_BINARIES_VARIABLE}=1`, which has PoCL compile them all"
_NO_IR = (
    "none was kept. PoCL gives it only with its binaries, so record with "
    f"`--env {KEEP_BINARIES_VARIABLE}=1`; other runtimes need cardprof's OpenCL layer"
)
_ONLY_PTX = "This is PTX. The driver makes the machine code from it, and does not hand that out."


def _functions(code: Code, is_program: bool = True) -> Iterator[tuple[str, Symbol]]:
    """Yields the name and symbol of each function.

    Of PoCL's three functions for a kernel, it yields only the one that a CPU runs.
    """
    symbols = code.all_symbols()
    names = {symbol.name for symbol in symbols}
    for symbol in symbols:
        is_spare = symbol.name + b"_workgroup" in names or symbol.name.endswith(b"_workgroup_fast")
        if not (is_spare and symbol.name.startswith(b"_pocl_kernel_")):
            yield (kernel_name if is_program else demangle)(symbol.name), symbol


def _empty(function: Function, origin: Origin, why: str = "") -> Listing:
    return Listing(function, "", Code(), "", [], origin=origin, no_code=why)


def _as_text(function: Function, origin: Origin, code: Intermediate) -> Listing:
    listing = _empty(function, origin)
    listing.architecture = " for ".join(filter(None, (code.form.value, code.target)))
    listing.intermediate = code.lines_of(function.name)
    return listing


def _intermediate(pieces: Sequence[Piece]) -> list[Piece]:
    return list(
        dict.fromkeys(replace(piece, path="") for piece in pieces if piece.form != Form.ELF)
    )


def in_binary(
    builder: Builder, path: Path, wanted: Wanted, as_ir: bool
) -> tuple[list[Listing], set[str], list[str]]:
    """Returns a saved binary's listings, the names of all its kernels, and notes."""
    content = path.read_bytes()
    pieces, listings, names, notes = pieces_of(content), [], set(), []
    machine_code = [piece for piece in pieces if piece.form == Form.ELF]
    for piece in () if as_ir else machine_code:
        for code in codes.of_file(ElfFile(path, piece.content)):
            is_program = piece.content != content or b"_pocl_kernel_" in content
            for name, symbol in _functions(code, is_program):
                names.add(name)
                if wanted(name):
                    function = Function(name, path.name, is_kernel=is_program)
                    listings.append(listing := builder.listing(function, code, symbol))
                    listing.origin.variant = pocl_variant(piece.path)
                    module = Module(Kind.FILE, is_dynamic=is_program)
                    builder.add_lines(listing, module, Captured())
    if as_ir or not machine_code:
        if not (texts := _intermediate(pieces)):
            lacking = "intermediate code" if as_ir else "intermediate code, or any other"
            raise CardprofError(f"{path} has no {lacking}")
        for intermediate in map(Intermediate, texts):
            names.update(intermediate.kernels)
            for name in filter(wanted, intermediate.kernels):
                function = Function(name, path.name, is_kernel=True)
                listings.append(_as_text(function, Origin(), intermediate))
        if not as_ir:
            notes.append(f"{path} has no machine code, so its intermediate code is shown.")
    return listings, names, notes


class Kernels:
    """The kernels of one card's programs. `notes` says what could not be read."""

    def __init__(self, reader: Reader, card: Card) -> None:
        self.notes: list[str] = []
        self._reader, self._card = reader, card
        self._programs, self._builder = reader.programs(card), reader.builder(card)
        self._pieces: dict[str, list[Piece]] = {}

    @property
    def names(self) -> set[str]:
        return {name for build in self._programs.builds for name in build.kernels}

    def _distinct(self) -> Iterator[list[int]]:
        """Returns the programs, in a list for each set that was built from the same inputs."""
        alike: dict[object, list[int]] = {}
        for number, build in enumerate(self._programs.builds):
            if build.kernels or (build.binaries and not build.status):
                alike.setdefault(self._programs.inputs(number), []).append(number)
        return iter(alike.values())

    def _pieces_of(self, program: int) -> list[Piece]:
        build = self._programs.builds[program]
        identities = list(filter(None, (build.il, *build.binaries)))
        for identity in (each for each in identities if each not in self._pieces):
            try:
                self._pieces[identity] = pieces_of(self._programs.read(identity))
            except DamagedFile as error:
                self._pieces[identity] = []
                self.notes.append(f"A binary of program {program} cannot be read: {error}.")
        return [piece for identity in identities for piece in self._pieces[identity]]

    def _origin(self, alike: list[int], name: str) -> Origin:
        origins = [self._programs.origin(program, name) for program in alike]
        origin = next((each for each in origins if each.device), origins[0])
        if name in self._programs.builds[alike[0]].kernels:  # Of a helper, nobody knows.
            origin.ran = self._programs.was_launched(alike[0], name)
        return origin

    def machine_code(self, wanted: Wanted, sampled: Sequence[Listing]) -> list[Listing]:
        """Returns the listings of all wanted kernels but those in `sampled`."""
        seen = {(each.code.identity, each.symbol) for each in sampled}
        listings = list(self._loaded(wanted, seen))
        has_run = {(each.origin.program, each.function.name) for each in (*sampled, *listings)}
        for alike in self._distinct():
            pieces, shown = self._pieces_of(alike[0]), set()
            for piece in (piece for piece in pieces if piece.form == Form.ELF):
                try:
                    for name, listing in self._in_piece(alike, piece, wanted, seen):
                        shown.add(name)
                        if listing:
                            listings.append(listing)
                except DamagedFile as error:
                    self.notes.append(f"A binary of program {alike[0]} is damaged: {error}.")
            for piece in (piece for piece in _intermediate(pieces) if piece.form == Form.PTX):
                for listing in self._texts(alike, piece, wanted):
                    shown.add(listing.function.name)
                    listing.notes.append(_ONLY_PTX)
                    listings.append(listing)
            shown |= {name for program, name in has_run if program is None or program in alike}
            for name in filter(wanted, self._programs.builds[alike[0]].kernels):
                if name not in shown:
                    origin = self._origin(alike, name)
                    listings.append(_empty(_kernel(name), origin, self._why_none(alike, origin)))
        return listings

    def _why_none(self, alike: list[int], origin: Origin) -> str:
        if self._programs.builds[alike[0]].binaries:
            return "not found: its program's binary has no machine code under this name; try --ir"
        if origin.ran:
            return f"not recorded: the runtime gave no binary; {_POCL_COMPILES}"
        return f"never compiled: PoCL compiles a kernel when it is first launched; {_POCL_COMPILES}"

    def _loaded(self, wanted: Wanted, seen: set[tuple[str, str]]) -> Iterator[Listing]:
        """Yields the kernels in the libraries that PoCL loaded, which may have no samples.

        PoCL loads the variant for a work-group size to launch it, and the generic one also when
        it is asked for binaries.
        """
        found = []
        for module in (each for each in self._card.index.modules if each.is_dynamic):
            code = self._reader.code_of(self._card, module)
            missing = f"Kernels of {text(module.file_name)} may be missing"
            if code.problem:
                self._note(f"{missing}. Its code is {code.problem}.")
            try:
                for name, symbol in _functions(code):
                    if symbol.name.startswith(b"_pocl_kernel_") and wanted(name):
                        program = self._programs.of_code(_kernel(name), code)
                        origin = self._programs.origin(program, name, module)
                        found.append((name, code, symbol, origin, module))
            except DamagedFile as error:
                self._note(f"{missing}. Its file is damaged: {error}.")
        special = {(name, each.program) for name, _, _, each, _ in found if each.variant != GENERIC}
        for name, code, symbol, origin, module in found:
            if origin.variant == GENERIC and (name, origin.program) in special:
                origin.ran = False
            elif origin.program is not None:
                origin.ran = self._programs.was_launched(origin.program, name)
            if _is_new(code, symbol, seen):
                yield self._listing(name, code, symbol, origin, module)

    def _in_piece(
        self, alike: list[int], piece: Piece, wanted: Wanted, seen: set[tuple[str, str]]
    ) -> Iterator[tuple[str, Listing | None]]:
        # It is no file of the host's, and must not pass for one.
        file = ElfFile(self._programs.files.path(piece.path), piece.content)
        for code in codes.of_file(file):
            for name, symbol in _functions(code):
                if not (wanted(name) and _is_new(code, symbol, seen)):
                    yield name, None
                    continue
                origin = self._origin(alike, name)
                if variant := pocl_variant(piece.path):  # Had it run, it would have been loaded.
                    origin.variant, origin.ran = variant, False
                yield (
                    name,
                    self._listing(name, code, symbol, origin, Module(Kind.FILE, is_dynamic=True)),
                )

    def _listing(
        self, name: str, code: Code, symbol: Symbol, origin: Origin, module: Module
    ) -> Listing:
        listing = self._builder.listing(_kernel(name), code, symbol)
        listing.origin = origin
        self._builder.add_lines(listing, module, self._programs.captured(origin.program, name))
        return listing

    def intermediate(self, wanted: Wanted) -> list[Listing]:
        """Returns the wanted kernels' intermediate code, or why each has none."""
        listings = []
        for alike in self._distinct():
            names = list(filter(wanted, self._programs.builds[alike[0]].kernels))
            pieces = _intermediate(self._pieces_of(alike[0]) or self._in_pocls_cache(alike))
            found, why = [], _NO_IR
            for piece in pieces if names else ():
                try:
                    found += self._texts(alike, piece, wanted)
                    why = f"its program's {piece.form.value} has no kernel of this name"
                except CardprofError as error:
                    why = str(error)
            shown = {listing.function.name for listing in found}
            missing = (name for name in names if name not in shown)
            listings += found + [_empty(_kernel(n), self._origin(alike, n), why) for n in missing]
        return listings

    def _texts(self, alike: list[int], piece: Piece, wanted: Wanted) -> list[Listing]:
        code = Intermediate(piece)
        names = filter(wanted, code.kernels)
        return [_as_text(_kernel(name), self._origin(alike, name), code) for name in names]

    def _in_pocls_cache(self, alike: list[int]) -> list[Piece]:
        """Returns the bitcode from PoCL's cache on this machine, if it has the library that ran."""
        for module in (each for each in self._card.index.modules if each.is_dynamic):
            library = Path(os.fsdecode(module.path))
            bitcode = library.parent.parent.parent / "program.bc"
            if not (os.path.isfile(library) and os.path.isfile(bitcode)):
                continue
            try:
                code = self._reader.code_of(self._card, module)
                is_ours = self._programs.of_code(_kernel(library.stem), code) in alike
                if is_ours and ElfFile(library).identity == module.identity:
                    return pieces_of(bitcode.read_bytes())
            except (DamagedFile, OSError) as error:
                self._note(f"PoCL's cache in {bitcode.parent} cannot be read: {error}.")
        return []

    def _note(self, note: str) -> None:
        if note not in self.notes:
            self.notes.append(note)


def _kernel(name: str) -> Function:
    return Function(name, DYNAMIC, is_kernel=True)


def _is_new(code: Code, symbol: Symbol, seen: set[tuple[str, str]]) -> bool:
    key = code.identity, symbol.name.decode(errors="backslashreplace")
    is_new = key not in seen
    seen.add(key)
    return is_new
