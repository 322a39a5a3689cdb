"""Decodes arm64 with NEON, SVE and SME, through capstone."""

import re
from collections.abc import Iterator
from functools import cache

import capstone

from cardprof.symbols.disassembly.instruction import (
    NO_TRAITS,
    SCALABLE,
    Flow,
    Instruction,
    Trait,
    undecodable,
)

_SIZE = 4
_WINDOW_BYTES = 4096  # capstone stops at the first bad word, so long slices would be copied often.
_FLOWS = {
    Flow.BRANCH: r"bc?\.\w+|[ct]bn?z",
    Flow.JUMP: r"b|br(a[ab]z?)?",
    Flow.CALL: r"bl|blr(a[ab]z?)?",
    Flow.RETURN: r"e?ret(a[ab])?",
    Flow.STOP: r"brk|udf|hlt",
}
_TRAITS = {
    # The operands decide between this and PACKED_FLOAT.
    Trait.SCALAR_FLOAT: r"b?f(add|sub|abd|n?mul|div|sqrt|n?madd|n?msub|n?ml[as]|n?mad|n?msb|min|max"
    r"|recp|rsqrt|rint|cmla|cadd|dot|mmla|scale)\w*",
    Trait.DIVIDE: r"[fsu]divr?",
    Trait.SQUARE_ROOT: r"fsqrt",
    Trait.PREFETCH: r"prf\w+",
    Trait.MATRIX: r"\w+mop[as]",
    Trait.PADDING: r"nop|udf",
}
_NEON = re.compile(r"\bv\d+\.(\d+)([bhsdq])(?!\[)")
_LANE_BITS = {"b": 8, "h": 16, "s": 32, "d": 64, "q": 128}
_SVE = re.compile(r"\bz\d")
_VECTOR_ADDRESS = re.compile(r"\[[^]]*\bz\d")
_GENERAL = re.compile(r"[wx](\d+)\b")
_LAST_NUMBER = re.compile(r"#(-?(?:0x[0-9a-f]+|\d+))$")
_READ_ONLY = re.compile(r"st\w+|c?cm[pn]|tst|[ct]bn?z|br\w*|ret\w*")


@cache
def _kind(mnemonic: str) -> tuple[Flow, Trait, bool]:
    """Returns a mnemonic's flow, its traits, and whether it writes to its first operand."""
    flow = next((f for f, pattern in _FLOWS.items() if re.fullmatch(pattern, mnemonic)), Flow.NEXT)
    traits = NO_TRAITS
    for trait, pattern in _TRAITS.items():
        if re.fullmatch(pattern, mnemonic):
            traits |= trait
    return flow, traits, not _READ_ONLY.fullmatch(mnemonic)


def decode(code: bytes, address: int) -> Iterator[Instruction]:
    decoder = capstone.Cs(capstone.CS_ARCH_ARM64, capstone.CS_MODE_ARM)
    at = 0
    while at < len(code):
        before, window = at, code[at : at + _WINDOW_BYTES]
        for _, _, mnemonic, operands in decoder.disasm_lite(window, (address + at) % 2**64):
            yield _described(address + at, code[at : at + _SIZE], mnemonic, operands)
            at += _SIZE
        if at == before:
            yield undecodable(address + at, code[at : at + _SIZE])
            at += _SIZE


def _described(address: int, code: bytes, mnemonic: str, operands: str) -> Instruction:
    flow, traits, has_result = _kind(mnemonic)
    instruction = Instruction(address, code, mnemonic, f"{mnemonic} {operands}".rstrip(), flow)
    if _SVE.search(operands):
        instruction.vector_bits = SCALABLE
        if _VECTOR_ADDRESS.search(operands) and mnemonic.startswith(("ld", "st")):
            traits |= Trait.GATHER if mnemonic.startswith("ld") else Trait.SCATTER
    elif lanes := _NEON.findall(operands):
        instruction.vector_bits = max(int(count) * _LANE_BITS[lane] for count, lane in lanes)
    elif operands.startswith("q"):
        instruction.vector_bits = 128
    if instruction.vector_bits and traits & Trait.SCALAR_FLOAT:
        traits ^= Trait.SCALAR_FLOAT | Trait.PACKED_FLOAT
    instruction.traits = traits
    first = f"x{match[1]}" if (match := _GENERAL.match(operands)) else ""
    is_transfer = flow in (Flow.BRANCH, Flow.JUMP, Flow.CALL)
    if is_transfer or mnemonic == "adr" or (mnemonic.startswith("ldr") and "[" not in operands):
        fixed = int(last[1], 0) % 2**64 if (last := _LAST_NUMBER.search(operands)) else None
        instruction.target, instruction.reference = (fixed, None) if is_transfer else (None, fixed)
        instruction.through = first if is_transfer and fixed is None else ""
    if flow == Flow.CALL:
        instruction.writes = "x0"
    elif has_result:
        instruction.writes = first
    if mnemonic == "mov" and (match := _GENERAL.fullmatch(operands.rpartition(" ")[2])):
        instruction.copies = f"x{match[1]}"
    return instruction
