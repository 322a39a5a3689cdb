"""SASS, the machine code of NVIDIA's GPUs. Only NVIDIA's `nvdisasm` can decode it."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from cardprof.common.errors import CardprofError
from cardprof.symbols.disassembly.instruction import NO_TRAITS, Flow, Instruction, Trait
from cardprof.symbols.naming.demangle import demangle

INSTRUCTION_BYTES = 16  # Since Volta.
_TIMEOUT_S = 120
_IN_WHEELS = ("nvidia/cu13/bin", "triton/backends/nvidia/bin")
_SECTION = re.compile(r"^\s*\.section\s+(\S+?),", re.M)
_LINE = re.compile(r"^(?:(\S+):|\s+/\*([0-9a-f]+)\*/\s+(.*?)\s*(?:\(\*.*\*\)\s*)?;)", re.M)
_LABEL = re.compile(r"`\(([^)]+)\)")
_PARTS = re.compile(r"(@!?U?P\w+\s+)?([\w.]+)\s*(!?U?P\d|~?UR\d+,)?")
_FLOWS = {"BRA": Flow.JUMP, "BRX": Flow.JUMP, "JMP": Flow.JUMP, "JMX": Flow.JUMP}
_FLOWS |= {"CALL": Flow.CALL, "RET": Flow.RETURN, "EXIT": Flow.RETURN, "BPT": Flow.STOP}


def decode(cubin: Path, symbol: int, section: str, code: bytes, start: int) -> list[Instruction]:
    """Returns the instructions of `code`, which lies at `start` in that section, from address 0."""
    command = [_program(), "--print-code", "--cuda-function-index", str(symbol), cubin.absolute()]
    try:
        done = subprocess.run(command, capture_output=True, timeout=_TIMEOUT_S)  # type: ignore[arg-type]
    except subprocess.TimeoutExpired:
        raise CardprofError(f"nvdisasm took more than {_TIMEOUT_S} s") from None
    parts = _SECTION.split(done.stdout.decode(errors="replace"))
    listing = dict(zip(parts[1::2], parts[2::2], strict=True)).get(section, "")
    if not (instructions := list(parse(listing, code, start))):
        said = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise CardprofError(f"{command[0]} failed, and may be too old: {said or 'it gave no code'}")
    return instructions


def parse(listing: str, code: bytes, start: int) -> Iterator[Instruction]:
    texts: dict[int, str] = {}
    labels: dict[str, int] = {}
    waiting = []
    for label, digits, text in _LINE.findall(listing):
        if label:
            waiting.append(label)
        else:
            texts[address := int(digits, 16) - start] = " ".join(text.split())
            labels |= dict.fromkeys(waiting, address)
            waiting = []
    for address in range(0, len(code), INSTRUCTION_BYTES) if texts else ():
        content = code[address : address + INSTRUCTION_BYTES]
        yield _instruction(address, content, texts.get(address, ""), labels)


def as_bytes(code: bytes) -> list[Instruction]:
    starts = range(0, len(code), INSTRUCTION_BYTES)
    return [_instruction(at, code[at : at + INSTRUCTION_BYTES], "", {}) for at in starts]


def _instruction(address: int, code: bytes, text: str, labels: dict[str, int]) -> Instruction:
    if not (parts := _PARTS.match(text)):
        return Instruction(address, code, ".byte", f".byte {code.hex()}", Flow.UNKNOWN)
    guard, mnemonic, condition = parts.groups()
    operation = mnemonic.partition(".")[0]
    flow = _FLOWS.get(operation, Flow.NEXT)
    if flow != Flow.CALL and (guard or condition or ".DIV" in mnemonic):
        flow = Flow.BRANCH if flow == Flow.JUMP else Flow.NEXT
    label = _LABEL.search(text)
    goes_there = label and flow in (Flow.JUMP, Flow.BRANCH, Flow.CALL)
    target = labels.get(label[1], -1) if label and goes_there else -1
    # Every kernel ends in a jump to itself, which nothing reaches.
    is_padding = operation == "NOP" or (target == address and flow == Flow.JUMP)
    traits = Trait.PADDING if is_padding else Trait.MATRIX if "MMA" in operation else NO_TRAITS

    def shown(found: re.Match[str]) -> str:
        is_place = found[1].startswith(".L") and found[1] in labels
        return f"{labels[found[1]]:#x}" if is_place else demangle(found[1].encode())

    text = _LABEL.sub(shown, text)
    return Instruction(address, code, mnemonic, text, flow, target if target >= 0 else None, traits)


def _program() -> str:
    folders = [os.path.join(site, folder) for site in sys.path if site for folder in _IN_WHEELS]
    folders += [os.environ.get("PATH", ""), os.environ.get("CUDA_HOME", "/usr/local/cuda") + "/bin"]
    if not (found := shutil.which("nvdisasm", path=os.pathsep.join(folders))):
        raise CardprofError("nvdisasm was not found; run `pip install nvidia-cuda-nvdisasm`")
    return found
