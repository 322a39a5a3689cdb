"""Decodes x86-64 in Intel's syntax, through iced-x86."""

import re
from collections.abc import Iterator
from functools import cache
from typing import Any

import iced_x86 as iced
from iced_x86 import FlowControl, OpKind, Register, RegisterExt

from cardprof.symbols.disassembly.instruction import (
    NO_TRAITS,
    Flow,
    Instruction,
    Trait,
    undecodable,
)

_FLOWS = {
    FlowControl.CONDITIONAL_BRANCH: Flow.BRANCH,
    FlowControl.UNCONDITIONAL_BRANCH: Flow.JUMP,
    FlowControl.INDIRECT_BRANCH: Flow.JUMP,
    FlowControl.CALL: Flow.CALL,
    FlowControl.INDIRECT_CALL: Flow.CALL,
    FlowControl.RETURN: Flow.RETURN,
    FlowControl.EXCEPTION: Flow.STOP,
}
_FLOWS_BY_MNEMONIC = {
    "int3": Flow.STOP,
    "hlt": Flow.STOP,
    "xbegin": Flow.BRANCH,
    "syscall": Flow.NEXT,
}
_ARITHMETIC = (
    r"v?(h?add|h?sub|addsub|mul|div|r?sqrt\d*|rcp\d*|min|max|dp|dpbf16|round|rndscale|scalef"
    r"|getexp|getmant|reduce|range|exp2|f[cn]?m(add|sub|ul)+c?\d*)"
)
_TRAITS = {
    Trait.SCALAR_FLOAT: _ARITHMETIC + r"s[sdh]|fi?(add|sub|mul|div)r?p?|f(sqrt|sin|cos|prem1?)",
    Trait.PACKED_FLOAT: _ARITHMETIC + r"p[sdh]",
    Trait.DIVIDE: r"i?div|v?div[sp][sdh]|fi?divr?p?|fprem1?",
    Trait.SQUARE_ROOT: r"v?sqrt[sp][sdh]|fsqrt",
    Trait.GATHER: r"vp?gather[dq]\w+",
    Trait.SCATTER: r"vp?scatter[dq]\w+",
    Trait.MASKED: r"v?p?maskmov\w+",
    Trait.PREFETCH: r"prefetch\w*|v(gather|scatter)pf\w+",
    Trait.MATRIX: r"tdp\w+|tile\w+",
    Trait.PADDING: r"nop|int3",
}
# These use a vector register for a single value. `vpminsd` and its like only look that way.
_SCALAR = re.compile(
    r"(?!v?p|vbroadcast)\w+s[sdh]|v?cvtt?s[sdh]2\w+|v?mov[dqw]|v?p(extr|insr)[bwdq]|v?extractps"
)
_READ_ONLY = frozenset({"cmp", "test", "push", "bt", "jmp", "nop"})
_VECTOR_BITS = {
    getattr(Register, f"{name}MM{n}"): bits
    for name, bits in (("X", 128), ("Y", 256), ("Z", 512))
    for n in range(32)
}


@cache
def _kind(mnemonic: str) -> tuple[Trait, bool]:
    """Returns a mnemonic's traits, and whether it works on single values."""
    traits = NO_TRAITS
    for trait, pattern in _TRAITS.items():
        if re.fullmatch(pattern, mnemonic):
            traits |= trait
    return traits, bool(_SCALAR.fullmatch(mnemonic))


@cache
def _general(register: Any) -> str:
    """Returns the name of the whole 64-bit register, or nothing if it is not a general one."""
    is_general = RegisterExt.is_gpr(register)
    return _formatter().format_register(RegisterExt.full_register(register)) if is_general else ""


@cache
def _formatter() -> iced.Formatter:
    formatter = iced.Formatter(iced.FormatterSyntax.INTEL)
    formatter.hex_prefix, formatter.hex_suffix, formatter.uppercase_hex = "0x", "", False
    formatter.space_after_operand_separator = True
    formatter.show_branch_size = formatter.branch_leading_zeros = False
    formatter.small_hex_numbers_in_decimal = True
    return formatter


def decode(code: bytes, address: int) -> Iterator[Instruction]:
    decoder, found = iced.Decoder(64, code, ip=address), iced.Instruction()
    at = 0
    while at < len(code):
        decoder.decode_out(found)
        if found.is_invalid:
            yield undecodable(address + at, code[at : at + 1])
            at += 1
            decoder.position, decoder.ip = at, (address + at) % 2**64
        else:
            yield _described(found, address + at, code[at : at + found.len])
            at += found.len


def _described(found: iced.Instruction, address: int, code: bytes) -> Instruction:
    formatter = _formatter()
    mnemonic = formatter.format_mnemonic(found, iced.FormatMnemonicOptions.NO_PREFIXES)
    traits, is_scalar = _kind(mnemonic)
    flow = _FLOWS_BY_MNEMONIC.get(mnemonic) or _FLOWS.get(found.flow_control, Flow.NEXT)
    instruction = Instruction(address, code, mnemonic, formatter.format(found), flow, traits=traits)
    registers = [
        found.op_register(n) for n in range(found.op_count) if found.op_kind(n) == OpKind.REGISTER
    ]
    if not is_scalar:
        instruction.vector_bits = max(
            _VECTOR_BITS.get(r, 0) for r in (*registers, found.memory_index)
        )
    if found.has_op_mask and not traits & (Trait.GATHER | Trait.SCATTER):
        instruction.traits |= Trait.MASKED
    if code == b"\x66\x90":  # It is spelled `xchg ax, ax`.
        instruction.traits |= Trait.PADDING
    if found.is_ip_rel_memory_operand:
        instruction.reference = found.ip_rel_memory_address
    first = _general(registers[0]) if registers and found.op0_kind == OpKind.REGISTER else ""
    if found.op_count and found.op0_kind == OpKind.NEAR_BRANCH64:
        instruction.target = found.near_branch_target
    elif flow in (Flow.CALL, Flow.JUMP):
        instruction.through = first
    if flow == Flow.CALL:
        instruction.writes = "rax"
    elif mnemonic not in _READ_ONLY:
        instruction.writes = first
    if mnemonic == "mov" and len(registers) == 2:
        instruction.copies = _general(registers[1])
    return instruction
