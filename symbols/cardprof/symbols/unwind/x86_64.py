"""The steps of x86-64, decoded by iced-x86."""

import iced_x86 as iced
from iced_x86 import FlowControl, Mnemonic, OpKind, Register, RegisterExt

from cardprof.symbols.unwind.steps import Effect, Machine, Step, Value

_NAMES = ("RAX", "RDX", "RCX", "RBX", "RSI", "RDI", "RBP", "RSP", *(f"R{n}" for n in range(8, 16)))
_NUMBERS = {getattr(Register, name): number for number, name in enumerate(_NAMES)}
_BX, _FP, _SP, _RETURN_ADDRESS = 3, 6, 7, 16
_PRESERVED = (_BX, _FP, 12, 13, 14, 15)
_CALL = tuple(Effect(n, None) for n in range(16) if n not in (*_PRESERVED, _SP))
_READ_ONLY = (Mnemonic.CMP, Mnemonic.TEST, Mnemonic.BT, Mnemonic.NOP)
_WRITES_BOTH = (Mnemonic.XCHG, Mnemonic.XADD, Mnemonic.MULX)
_CONSTANTS = (OpKind.IMMEDIATE8TO64, OpKind.IMMEDIATE32TO64)


def _popped(register: int, size: int = 8) -> tuple[Effect, ...]:
    return Effect(register, Value(Value(_SP))), Effect(_SP, Value(_SP, size))


def _step(code: bytes, address: int) -> Step:
    found = iced.Decoder(64, code, ip=address).decode()
    flow, mnemonic, after = found.flow_control, found.mnemonic, found.next_ip
    if flow == FlowControl.NEXT or mnemonic == Mnemonic.SYSCALL:
        effects = _effects(found)
        return Step(
            (after,),
            effects,
            is_padding=mnemonic in (Mnemonic.NOP, Mnemonic.ENDBR64),
            sets_frame_pointer=effects == (Effect(_FP, Value(_SP)),),
        )
    if flow == FlowControl.CONDITIONAL_BRANCH:
        first, second = sorted((after, found.near_branch_target))
        return Step((first, second))
    if flow == FlowControl.UNCONDITIONAL_BRANCH:
        return Step((found.near_branch_target,), is_jump=True)
    if flow in (FlowControl.CALL, FlowControl.INDIRECT_CALL):
        return Step((after,), _CALL, is_call=True)
    if mnemonic == Mnemonic.RET:
        arguments = found.immediate16 if found.op_count else 0
        return Step((), _popped(_RETURN_ADDRESS, 8 + arguments), returns=True)
    if flow == FlowControl.INDIRECT_BRANCH and found.is_ip_rel_memory_operand:  # As a PLT stub's.
        return Step((), _popped(_RETURN_ADDRESS), returns=True)
    return Step()


def _effects(found: iced.Instruction) -> tuple[Effect, ...]:
    mnemonic = found.mnemonic
    if found.is_stack_instruction:
        return _stack_effects(found)
    if mnemonic == Mnemonic.CPUID:
        return tuple(Effect(n, None) for n in range(_BX + 1))
    if mnemonic == Mnemonic.MOV and found.op0_kind == OpKind.MEMORY:
        return (Effect(place, _operand(found, 1)),) if (place := _address(found)) else ()
    if mnemonic in _WRITES_BOTH:
        return tuple(Effect(n, None) for n in (_whole(found, 0), _whole(found, 1)) if n is not None)
    if mnemonic in _READ_ONLY or not found.op_count or (target := _whole(found, 0)) is None:
        return ()
    value = None
    if found.op0_register in _NUMBERS:  # All 64 bits are written.
        if mnemonic == Mnemonic.MOV:
            value = _operand(found, 1)
        elif mnemonic == Mnemonic.LEA:
            value = _address(found)
        elif mnemonic in (Mnemonic.ADD, Mnemonic.SUB) and found.op1_kind in _CONSTANTS:
            constant = _signed(found.immediate(1))
            value = Value(target, constant if mnemonic == Mnemonic.ADD else -constant)
    return (Effect(target, value),)


def _stack_effects(found: iced.Instruction) -> tuple[Effect, ...]:
    if found.mnemonic == Mnemonic.LEAVE:
        return Effect(_SP, Value(_FP)), *_popped(_FP)
    moved = Effect(_SP, Value(_SP, found.stack_pointer_increment))
    if found.mnemonic == Mnemonic.PUSH:
        return Effect(Value(_SP, found.stack_pointer_increment), _operand(found, 0)), moved
    if found.mnemonic == Mnemonic.POP and (target := _whole(found, 0)) is not None:
        return (Effect(_SP, Value(Value(_SP))),) if target == _SP else _popped(target)
    return (Effect(_SP, None), Effect(_FP, None)) if found.mnemonic == Mnemonic.ENTER else (moved,)


def _whole(found: iced.Instruction, operand: int) -> int | None:
    """Returns the general register of which an operand is a part, if there is one."""
    if found.op_kind(operand) != OpKind.REGISTER:
        return None
    return _NUMBERS.get(RegisterExt.full_register(found.op_register(operand)))


def _operand(found: iced.Instruction, operand: int) -> Value | None:
    kind = found.op_kind(operand)
    if kind == OpKind.REGISTER and found.op_register(operand) in _NUMBERS:
        return Value(_NUMBERS[found.op_register(operand)])
    return Value(place) if kind == OpKind.MEMORY and (place := _address(found)) else None


def _address(found: iced.Instruction) -> Value | None:
    if found.memory_index != Register.NONE or found.memory_base not in _NUMBERS:
        return None
    return Value(_NUMBERS[found.memory_base], _signed(found.memory_displacement))


def _signed(number: int) -> int:
    return (number + (1 << 63)) % (1 << 64) - (1 << 63)


MACHINE = Machine(_FP, _SP, _RETURN_ADDRESS, _PRESERVED, _step, b"\xc3")
