"""Decodes a function, and gives its instructions their lines and source."""

import filecmp
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from cardprof.analysis.code.listing import Listing
from cardprof.common.errors import DamagedFile
from cardprof.common.text import text
from cardprof.results.folder import ResultFolder
from cardprof.symbols import device_code
from cardprof.symbols.code import pocl
from cardprof.symbols.code.machine_code import Code
from cardprof.symbols.disassembly import can_decode, disassemble
from cardprof.symbols.disassembly.instruction import Flow, Instruction
from cardprof.symbols.dwarf.lines import LineFinder
from cardprof.symbols.dwarf.messages import Chain
from cardprof.symbols.dwarf.sources import Captured, Evidence, SourceFinder
from cardprof.symbols.elf.elf_file import ElfFile
from cardprof.symbols.elf.symbol_table import Symbol
from cardprof.symbols.model import Function, Kind, Module, SourceFrame, Way
from cardprof.symbols.search.search import Search

MAX_FUNCTION_BYTES = 8 << 20
_LONGEST_INSTRUCTION = 16
_FROM_SOURCE = "build it from source (for pyopencl, set PYOPENCL_NO_CACHE=1)"


class Builder:
    """Makes listings from one card's code, or from a file's.

    `program_source` is used for any program whose source was not captured.
    """

    def __init__(
        self,
        search: Search,
        result: ResultFolder | None = None,
        program_source: Path | None = None,
        had_jit_lines: bool = False,
    ) -> None:
        self.search, self._result, self._program_source = search, result, program_source
        self._had_jit_lines = had_jit_lines
        self._lines = LineFinder(search)
        self.sources = SourceFinder(search.places, result.path.absolute() if result else None)

    def close(self) -> None:
        self._lines.close()

    def listing(
        self,
        function: Function,
        code: Code,
        symbol: Symbol | None,
        sampled: Sequence[int] = (),
        architecture: str = "",
    ) -> Listing:
        """Returns a function's decoded listing, without samples or lines.

        `sampled` has the addresses of any samples, in order.
        """
        start, end = (symbol.start, symbol.end) if symbol else (0, 0)
        if sampled and not symbol:
            start, end = sampled[0], min(sampled[-1] + _LONGEST_INSTRUCTION, 2**64 - 1)
        # Without its code, nothing says that a kernel is for the card's own processor.
        architecture = code.architecture or ("" if code.problem else architecture)
        content, problem = b"", code.problem
        try:
            if end - start > MAX_FUNCTION_BYTES and not problem:
                problem = f"too large: the limit is {MAX_FUNCTION_BYTES >> 20} MiB a function"
            elif not problem:
                content = code.read(start, end)
        except (DamagedFile, OSError) as error:
            problem = f"damaged: its file cannot be read: {error}"
        instructions = decoded = code.instructions() if content and symbol else []
        if content and not decoded:
            instructions = disassemble(architecture, content, start, sampled)
        if not symbol:
            instructions = [each for each in instructions if each.address <= sampled[-1]]
        unread = [at for at in sampled if at >= start + len(content) or not content]
        instructions += [Instruction(at, b"", "", "", Flow.UNKNOWN) for at in unread]
        name = text(symbol.name) if symbol else ""
        listing = Listing(function, name, code, architecture, instructions)
        if not content:
            listing.no_code = problem or "not recorded: its file has no bytes at these addresses"
            return listing
        if not (decoded or can_decode(architecture)):
            listing.notes.append(f"Code for {architecture} cannot be decoded, and shows as bytes.")
        if not symbol:
            listing.notes.append("Its bounds are unknown, so only the sampled stretch is shown.")
        elif len(content) < end - start:
            listing.notes.append(f"Only {len(content):,} of its {end - start:,} bytes are known.")
        listing.notes += filter(None, [code.caveat])
        return listing

    def python_listing(
        self, function: Function, module: Module, lines: Sequence[int], ran_here: bool
    ) -> Listing:
        """Returns a Python function's listing of these lines, with its source and no samples.

        A card may name any path, so only a recording of this machine leads to its Python files.
        """
        path = text(module.path)
        rows = [Instruction(line, b"", "", "", Flow.UNKNOWN) for line in lines]
        listing = Listing(function, "", Code(), "", rows, is_python=True)
        listing.frames = [(SourceFrame("", path, line),) for line in lines]
        evidence = Evidence(trusts_paths=ran_here and path.endswith(".py"))
        if self._result:
            evidence.built_before = self._result.manifest.created.timestamp()
        self.add_sources(listing, Captured(), evidence)
        return listing

    def add_lines(
        self,
        listing: Listing,
        module: Module,
        captured: Captured,
        kept_lines: Callable[[], dict[int, Chain]] = dict,
    ) -> None:
        """Gives the listing its lines and sources, or else the reason why it has none.

        If no file has them, it takes `kept_lines`: what earlier searches found, by row.
        """
        addresses = np.array([each.address for each in listing.instructions], np.uint64)
        if not len(addresses):
            return
        try:
            listing.frames = listing.code.chains_in(listing.function, self._lines, addresses)
        except (DamagedFile, OSError) as error:
            listing.no_lines = f"its DWARF is damaged: {error}; give a whole copy with --search-dir"
            return
        if listing.function.is_kernel:  # Intel's runtime inlines it into a wrapper of its own name.
            listing.frames = [
                chain[:-1] if len(chain) > 1 and chain[-2].function == chain[-1].function else chain
                for chain in listing.frames
            ]
        if not any(listing.frames) and (kept := kept_lines()):
            listing.frames = [kept.get(row, ()) for row in range(len(addresses))]
            listing.notes.append(
                "Its debug information is no longer found, so only the instructions that were "
                "sampled have lines. For all of them, give its folder with --search-dir."
            )
        if not any(frame.line for chain in listing.frames for frame in chain):
            listing.no_lines = _why_no_lines(listing, module, self._had_jit_lines)
            return
        if pocl.WORK_GROUP.fullmatch(listing.symbol.encode()) and not listing.frames[0]:
            listing.notes.append(
                "PoCL gives this function no lines. They are those of the matching instructions "
                "in its twin, the kernel's plain function."
            )
        self.add_sources(listing, captured, self.evidence(listing.code, module, int(addresses[0])))

    def add_sources(self, listing: Listing, captured: Captured, evidence: Evidence) -> None:
        if self._program_source and not captured.program:
            captured = Captured(self._program_source)
        captured = replace(captured, embedded=listing.code.embedded_sources())
        last_lines: dict[str, int] = {}
        for frame in dict.fromkeys(frame for chain in listing.frames for frame in chain):
            if frame.file and frame.line:
                last_lines[frame.file] = max(frame.line, last_lines.get(frame.file, 0))
        for path, last in last_lines.items():
            found = listing.sources[path] = self.sources.find(path, captured, evidence)
            if found.path and last > len(found.lines):
                found.differs = True
                found.note = (
                    f"{found.path} differs from the file that was compiled: it has no line {last}."
                )

    def evidence(self, code: Code, module: Module, address: int) -> Evidence:
        """Returns what is known to tell whether a source file is the one that was compiled."""
        evidence = Evidence(stamp=code.source_stamp)
        if self._result:
            evidence.built_before = self._result.manifest.created.timestamp()
        if not (debug := code.debug_file):
            return evidence
        at = int(code.debug_addresses(np.array([address], np.uint64))[0])
        checksums = cache(lambda: self._lines.checksums(debug, at))
        evidence.checksum = lambda path: checksums().get(os.path.normpath(path))
        if trusted := self._trusted_path(debug, module):
            evidence.trusts_paths = True
            evidence.built_before = min(evidence.built_before, os.stat(trusted).st_mtime)
        return evidence

    def _trusted_path(self, file: ElfFile, module: Module) -> str:
        """The path of this file, or of an exact copy, if no card can have written it."""
        path = file.path.absolute()
        is_packed = self._result and path.is_relative_to(self._result.path.absolute())
        if not (is_packed or self.search.places.is_received(file.path)):
            return str(path)
        with suppress(OSError, ValueError):
            original = os.path.realpath(os.fsdecode(module.path))
            is_inside = self._result and Path(original).is_relative_to(self._result.path.resolve())
            is_foreign = is_inside or self.search.places.is_received(Path(original))
            if not is_foreign and filecmp.cmp(path, original, shallow=False):
                return original
        return ""


def _why_no_lines(listing: Listing, module: Module, had_jit_lines: bool) -> str:
    way = module.load.way if module.load else None
    if way == Way.GPU and listing.no_code:
        return "they would be in the binary that is missing"
    if listing.symbol.startswith("_pocl_kernel_"):
        return (
            "PoCL built it without -g, or from a binary; let `cardprof record` launch the program, "
            f"and {_FROM_SOURCE}"
        )
    if reason := device_code.why_no_lines(module.load, listing.architecture):
        return reason
    if way in (Way.GDB, Way.ITT) or (module.is_dynamic and listing.function.is_kernel):
        if had_jit_lines or way == Way.ITT:
            return (
                "it has no debug information, as when a program is loaded from a binary or a "
                f"cache; {_FROM_SOURCE}, or build the binary with -g"
            )
        return (
            "it was compiled without debug information. For lines from Intel's OpenCL runtime or "
            "numba, run `cardprof record --jit-lines`, which can make the code slower, and "
            f"{_FROM_SOURCE}"
        )
    if way:
        return f"the runtime announced it through {way.value} without lines"
    if module.kind not in (Kind.FILE, Kind.LINUX, Kind.LINUX_MODULE) and not listing.code.file:
        return "no file describes this code"
    if listing.code.debug_file:
        return (
            f"{listing.function.module} has DWARF, but none for this function; compile it with -g"
        )
    return (
        f"no DWARF of {listing.function.module} was found; compile it with -g, or give its debug "
        "file's folder with --search-dir"
    )
