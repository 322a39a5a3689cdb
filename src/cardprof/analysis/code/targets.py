"""Names what each instruction branches to, calls or refers to."""

from bisect import bisect_right
from collections.abc import Mapping, Sequence

import numpy as np

from cardprof.analysis.code.flow import Block
from cardprof.symbols.code.machine_code import Code
from cardprof.symbols.disassembly.instruction import Flow, Instruction
from cardprof.symbols.naming.demangle import demangle


def linked_names(code: Code, instructions: Sequence[Instruction]) -> dict[int, str]:
    """By row: the symbols that a linker, or the dynamic linker, puts into instructions."""
    if not instructions:
        return {}
    starts = [instruction.address for instruction in instructions]
    relocated_symbols = code.relocated_symbols(starts[0], instructions[-1].end)
    names = {bisect_right(starts, at) - 1: name for at, name in relocated_symbols.items()}
    for row, instruction in enumerate(instructions):
        if instruction.reference is not None and (name := code.slot_name(instruction.reference)):
            names[row] = name
    return names


def target_names(
    code: Code,
    instructions: Sequence[Instruction],
    blocks: Sequence[Block],
    linked: Mapping[int, str],
) -> dict[int, str]:
    """Returns, by row, the name of what each instruction branches to, calls or refers to."""
    names = dict(linked)
    block_at = {instructions[block.rows[0]].address: n for n, block in enumerate(blocks)}
    distant = {}
    for row, instruction in enumerate(instructions):
        if instruction.target is None or row in linked:
            continue
        if instruction.flow != Flow.CALL and instruction.target in block_at:
            names[row] = block_name(block_at[instruction.target])
        else:
            distant[row] = instruction.target
    symbols = code.symbols(np.array(list(distant.values()), np.uint64))
    for (row, address), symbol in zip(distant.items(), symbols, strict=True):
        if symbol and symbol.name:
            beyond = address - symbol.start
            names[row] = demangle(symbol.name) + (f"+{beyond:#x}" if beyond else "")
    if linked and any(instruction.through for instruction in instructions):
        names |= _through_registers(instructions, blocks, linked)
    return names


def block_name(number: int) -> str:
    return f"block {number}"


def _through_registers(
    instructions: Sequence[Instruction], blocks: Sequence[Block], linked: Mapping[int, str]
) -> dict[int, str]:
    """Returns, by row, the names of the functions that are called through a register.

    JITs load a callee's address into a register, often long before the call. A register has a name
    only if it got the same one on every way to the call.
    """
    names: dict[int, str] = {}
    on_entry: dict[int, dict[str, str]] = {
        n: {} for n, block in enumerate(blocks) if not (n and block.predecessors)
    }
    pending = set(on_entry)
    while pending:
        held = dict(on_entry[number := pending.pop()])
        for row in blocks[number].rows:
            instruction = instructions[row]
            if instruction.through:
                names[row] = held.get(instruction.through, "")
            name = linked.get(row) if instruction.flow == Flow.NEXT else None
            if instruction.writes and (name := name or held.get(instruction.copies)):
                held[instruction.writes] = name
            else:
                held.pop(instruction.writes, None)
        for successor in blocks[number].successors:
            known = on_entry.get(successor)
            agreed = held if known is None else dict(held.items() & known.items())
            if agreed != known:
                on_entry[successor] = agreed
                pending.add(successor)
    return {row: name for row, name in names.items() if name}
