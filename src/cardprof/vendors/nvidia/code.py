"""Finds the machine code and the lines of NVIDIA's kernels, in cubins."""

from typing import TYPE_CHECKING

from cardprof.symbols.dwarf.messages import Chain
from cardprof.symbols.elf.elf_file import ElfFile
from cardprof.symbols.model import CodeLoad
from cardprof.symbols.search.candidates import Places
from cardprof.vendors.nvidia import cubins

if TYPE_CHECKING:
    from cardprof.symbols.code.machine_code import Code

NO_LINES = cubins.NO_LINES


class Finder:
    def __init__(self, places: Places) -> None:
        self._cubins = cubins.Cubins(places)

    def chains(self, load: CodeLoad, offsets: list[int]) -> tuple[list[Chain], str]:
        if not (function := self._cubins.function(load)):
            return [()] * len(offsets), cubins.NOT_RECORDED
        return function.chains(offsets), "" if function.cubin.file.has_dwarf else NO_LINES

    def code(self, load: CodeLoad) -> "Code":
        # Only `annotate` needs these, and they are slow to import.
        from cardprof.symbols.code.machine_code import Code
        from cardprof.vendors.nvidia.cubin_code import CubinCode

        function = self._cubins.function(load)
        return CubinCode(function) if function else Code(cubins.NOT_RECORDED)


def of_file(file: ElfFile) -> "list[Code] | None":
    if file.headers.machine != cubins.EM_CUDA:
        return None
    from cardprof.vendors.nvidia.cubin_code import CubinCode

    return [CubinCode(function) for function in cubins.Cubin(file).functions.values()]


def has_architecture(architecture: str) -> bool:
    return architecture.startswith("sm_")
