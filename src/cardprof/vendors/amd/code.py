"""The machine code of AMD's kernels, which `llvm-objdump` decodes."""

import re
import struct
from collections.abc import Iterator
from tempfile import NamedTemporaryFile

from cardprof.common.errors import CardprofError
from cardprof.common.text import text
from cardprof.host import programs
from cardprof.symbols.code.listed_kernel import ListedKernel
from cardprof.symbols.code.machine_code import Code
from cardprof.symbols.disassembly.instruction import NO_TRAITS, Flow, Instruction, Trait
from cardprof.symbols.elf import relocation
from cardprof.symbols.elf.elf_file import ElfFile
from cardprof.vendors.amd import code_objects
from cardprof.vendors.amd.code_objects import Function

NO_LINES = "its binary has no lines; build it with -g, as `cardprof compile` does"
LLVM_FOLDERS = ("/opt/rocm/llvm/bin",)
_LINE = re.compile(r"^\t(\S+)(.*?)\s*// ([0-9A-F]+):((?: [0-9A-F]{8})+)", re.M)
_FLOWS = {"s_branch": Flow.JUMP, "s_endpgm": Flow.RETURN, "s_setpc_b64": Flow.RETURN}
_FLOWS |= {"s_swappc_b64": Flow.CALL, "s_trap": Flow.STOP, ".long": Flow.UNKNOWN}


class _AmdKernel(ListedKernel):
    def __init__(self, file: ElfFile, function: Function, architecture: str) -> None:
        debug, start = file if file.has_dwarf else None, function.address
        if debug and file.is_relocatable:
            debug, starts = relocation.linked(file)
            start += starts[function.section]
        super().__init__(function.name, function.code, debug, start)
        self._whole, self._function, self.architecture = file, function, architecture

    def decode(self) -> list[Instruction]:
        remedy = "install LLVM's tools, such as Debian's llvm"
        program = programs.required("llvm-objdump", remedy, LLVM_FOLDERS)
        with NamedTemporaryFile() as copy:
            copy.write(self._whole.read(0, self._whole.size))
            copy.flush()
            chosen = f"--disassemble-symbols={text(self._function.name)}"
            _, listing = programs.run(program, chosen, copy.name)
        found = list(parse(listing, self.content, self._function.address))
        if all(each.flow == Flow.UNKNOWN for each in found):
            raise CardprofError(f"{program} cannot decode {self.architecture}, and may be too old")
        return found


def parse(listing: str, code: bytes, start: int) -> Iterator[Instruction]:
    """Yields the instructions of `code`, which the listing has at `start`, from address 0."""
    for mnemonic, operands, digits, words in _LINE.findall(listing):
        address = int(digits, 16) - start
        content = code[address : address + 4 * len(words.split())]
        if address < 0 or len(content) < 4:
            continue
        flow, target = _FLOWS.get(mnemonic, Flow.NEXT), None
        if mnemonic == "s_branch" or mnemonic.startswith("s_cbranch"):
            target = address + 4 + 4 * struct.unpack_from("<h", content)[0]
            flow, operands = _FLOWS.get(mnemonic, Flow.BRANCH), f" {target:#x}"
        traits = Trait.MATRIX if re.match("v_(mfma|wmma)", mnemonic) else NO_TRAITS
        whole = " ".join((mnemonic + operands).split())
        target = target if target is None or target >= 0 else None
        yield Instruction(address, content, mnemonic, whole, flow, target, traits)


def of_file(file: ElfFile) -> list[Code] | None:
    if file.headers.machine != code_objects.EM_AMDGPU:
        return None
    chip = re.search(r"gfx\w+", str(code_objects.metadata(file).get("amdhsa.target")))
    architecture = chip[0] if chip else "gfx"
    return [_AmdKernel(file, function, architecture) for function in code_objects.functions(file)]


def has_architecture(architecture: str) -> bool:
    return architecture.startswith("gfx")
