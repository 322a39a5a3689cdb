"""Works out how large an x86-64 function's frame is at an instruction, by following its code.

A blocked thread shows only its stack pointer, so a frame that its table finds through the frame
pointer has to be measured in this way.
"""

import iced_x86 as iced
from iced_x86 import FlowControl, Mnemonic, OpKind, Register

LONGEST_FUNCTION = 64 << 10
_RETURN_ADDRESS_BYTES = 8
_CALLS = (FlowControl.CALL, FlowControl.INDIRECT_CALL)  # A system call counts as one.
_JUMPS = (FlowControl.CONDITIONAL_BRANCH, FlowControl.UNCONDITIONAL_BRANCH)
_GOES_ON = (FlowControl.NEXT, FlowControl.CONDITIONAL_BRANCH, *_CALLS)
_CONSTANTS = (OpKind.IMMEDIATE8TO64, OpKind.IMMEDIATE32TO64)


def frame_size(function: bytes, offset: int) -> int | None:
    """Returns the bytes from the stack pointer up to the caller's, at this offset in the function.

    It is None unless every way from the function's start gives the same size. So it is None after
    alloca, or after the stack was aligned, and in code that only a table of jumps leads to.
    """
    decoder = iced.Decoder(64, function)
    sizes: dict[int, int | None] = {}  # By the offset of an instruction: the size before it.
    pending: list[tuple[int, int | None]] = [(0, _RETURN_ADDRESS_BYTES)]
    holder = None
    while pending:
        at, size = pending.pop()
        if not 0 <= at < len(function) or (at in sizes and sizes[at] in (size, None)):
            continue
        sizes[at] = size = None if at in sizes else size
        decoder.position = decoder.ip = at
        instruction = decoder.decode()
        if at <= offset < instruction.next_ip:
            holder = at
        growth = _growth(instruction)
        size = None if size is None or growth is None else size + growth
        if instruction.flow_control in _GOES_ON:
            pending.append((instruction.next_ip, size))
        if instruction.flow_control in _JUMPS:
            pending.append((instruction.near_branch_target, size))
    found = None if holder is None else sizes[holder]
    # A function that uses the frame pointer has at least saved its caller's.
    return found if found and found > _RETURN_ADDRESS_BYTES else None


def _growth(instruction: iced.Instruction) -> int | None:
    """Returns how many bytes the instruction adds to the frame, or None if that is not fixed."""
    if instruction.flow_control in _CALLS:
        return 0
    if instruction.mnemonic in (Mnemonic.LEAVE, Mnemonic.ENTER):
        return None
    if not (instruction.op0_kind == OpKind.REGISTER and instruction.op0_register == Register.RSP):
        return -instruction.stack_pointer_increment
    if instruction.mnemonic in (Mnemonic.CMP, Mnemonic.TEST):
        return 0
    if instruction.mnemonic in (Mnemonic.SUB, Mnemonic.ADD) and instruction.op1_kind in _CONSTANTS:
        amount = (instruction.immediate(1) + (1 << 63)) % (1 << 64) - (1 << 63)
        return amount if instruction.mnemonic == Mnemonic.SUB else -amount
    return None
