"""The machine code of kernels for Intel's GPUs, which Intel's `iga64` decodes."""

import re
from collections.abc import Iterator
from itertools import pairwise
from tempfile import NamedTemporaryFile

from cardprof.common.errors import CardprofError
from cardprof.host import programs
from cardprof.symbols.code.listed_kernel import ListedKernel
from cardprof.symbols.code.machine_code import Code
from cardprof.symbols.disassembly.instruction import NO_TRAITS, Flow, Instruction, Trait
from cardprof.symbols.elf.elf_file import ElfFile
from cardprof.vendors.intel import binaries

NO_LINES = "its binary has no lines; build it with -g, as `cardprof compile` does"
_ARCHITECTURE = "Intel GPU"
_LINE = re.compile(r"^/\* \[([0-9A-F]+)\]\s*\*/\s*(.*?)\s*(?://.*)?$", re.M)
_PARTS = re.compile(r"(\([^)]*\))?\s*([\w.]*)")
_LABEL = re.compile(r"\bL(\d{1,9})\b")
_JUMPS = ("jmpi", "goto", "brd", "else", "break", "cont", "halt")
_BRANCHES = ("if", "while", "brc")  # Their lanes go both ways, with or without a predicate.


class _IntelKernel(ListedKernel):
    def __init__(self, kernel: binaries.Kernel) -> None:
        super().__init__(kernel.name, kernel.code, kernel.debug_file, kernel.debug_start)
        self._instruction_set = kernel.instruction_set
        self.architecture = _ARCHITECTURE

    def decode(self) -> list[Instruction]:
        if not self._instruction_set:
            raise CardprofError("the binary is for a chip that this cardprof does not know")
        program = programs.required("iga64", "install it, as from Debian's libigc-tools")
        with NamedTemporaryFile() as copy:
            copy.write(self.content)
            copy.flush()
            options = "-d", f"-p={self._instruction_set}", "-Xprint-pc", "--color=never"
            _, listing = programs.run(program, *options, copy.name)
        if not (found := list(parse(listing, self.content))):
            said = listing.strip().partition("\n")[0]
            raise CardprofError(f"{program} failed, and may be too old: {said}")
        return found


def parse(listing: str, code: bytes) -> Iterator[Instruction]:
    texts = {int(digits, 16): " ".join(text.split()) for digits, text in _LINE.findall(listing)}
    starts = sorted(address for address in texts if address < len(code))
    for address, end in pairwise([*starts, len(code)]):
        text = texts[address]
        parts = _PARTS.match(text)
        assert parts
        operation = parts[2].partition(".")[0]
        labels = list(map(int, _LABEL.findall(text)))  # A label is named after its address.
        flow = Flow.RETURN if "EOT" in text or operation == "ret" else Flow.NEXT
        if operation.startswith("call"):
            flow = Flow.CALL
        elif labels and operation in (*_JUMPS, *_BRANCHES):
            is_conditional = "f" in (parts[1] or "") or operation in _BRANCHES
            flow = Flow.BRANCH if is_conditional else Flow.JUMP
        # Of two labels, the last is where the lanes that branch go on.
        target = labels[-1] if labels and flow not in (Flow.NEXT, Flow.RETURN) else None
        traits = Trait.MATRIX if operation.startswith("dpas") else NO_TRAITS
        traits = Trait.PADDING if operation == "illegal" else traits
        text = _LABEL.sub(lambda label: f"{int(label[1]):#x}", text)
        yield Instruction(address, code[address:end], parts[2], text, flow, target, traits)


def of_file(file: ElfFile) -> list[Code] | None:
    return list(map(_IntelKernel, binaries.kernels(file))) if binaries.is_binary(file) else None


def has_architecture(architecture: str) -> bool:
    return architecture == _ARCHITECTURE
