"""Runs an entry's call-frame program, to get the rule that results/decode/c/unwind.c applies."""

import operator
from bisect import bisect_right
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

from cardprof.common.errors import DamagedFile
from cardprof.symbols.unwind.frame_table import Cursor, Entry

REGISTERS = 33
FROM_CFA = 255
UNDEFINED, IN_MEMORY, IS_VALUE = range(3)
_X86_PC = 16
_MAX_SAVED_STATES = 64


class Place(NamedTuple):
    """A register (or the CFA) plus an offset: either the value, or where it is in memory."""

    kind: int
    base: int = 0
    offset: int = 0


class Rule(NamedTuple):
    """How to get the caller's registers at one address. `saves` has a place for each that moved."""

    cfa: Place
    saves: tuple[tuple[int, Place], ...]
    is_signal_frame: bool = False
    cfa_addend: int = 0  # For a CFA that is read from memory.


# By architecture: the rule of a frame that has no caller.
OUTERMOST = {
    "x86_64": Rule(Place(IS_VALUE, 7), ((16, Place(UNDEFINED)),)),
    "aarch64": Rule(Place(IS_VALUE, 31), ((30, Place(UNDEFINED)),)),
}


def can_apply(rule: Rule) -> bool:
    """Returns whether the rule's numbers fit the decoder's fields."""
    places = (rule.cfa, *(place for _, place in rule.saves))
    return (
        rule.cfa.kind != UNDEFINED
        and abs(rule.cfa_addend) < 1 << 31
        and len(rule.saves) <= REGISTERS
        and all(0 <= register < REGISTERS for register, _ in rule.saves)
        and all(abs(place.offset) < 1 << 31 and 0 <= place.base <= FROM_CFA for place in places)
    )


_NOWHERE = Place(UNDEFINED)
_Row = tuple[Place | bytes, dict[int, Place]]  # A CFA's expression may depend on the address.


@lru_cache(1024)  # Most functions of a program share a few rules.
def _rule_of(
    cfa: Place, saves: tuple[tuple[int, Place], ...], is_signal_frame: bool, addend: int
) -> Rule | None:
    kept = tuple(sorted(pair for pair in saves if pair[0] < REGISTERS))
    rule = Rule(cfa, kept, is_signal_frame, addend)
    return rule if can_apply(rule) else None


class Rules:
    """All the rules of one function."""

    def __init__(self, entry: Entry) -> None:
        self._entry = entry
        self._starts: list[int] = []
        self._rows: list[_Row] = []
        self._made: dict[int, Rule | None] = {}  # By row.
        self._at = entry.start
        self._cfa: Place | bytes = _NOWHERE
        self._saves: dict[int, Place] = {}
        self._initial: dict[int, Place] = {}
        self._remembered: list[_Row] = []
        try:
            self._run(entry.common.program)
            self._initial = dict(self._saves)
            self._run(entry.program)
        except DamagedFile:
            self._cfa = _NOWHERE
        self._advance(0)

    def at(self, address: int) -> Rule | None:
        """Returns the rule at an address, or None if the table gives none that can be applied."""
        cfa, saves = self._rows[row := max(bisect_right(self._starts, address) - 1, 0)]
        if isinstance(cfa, bytes):
            place, addend = _evaluate(cfa, [], address)
            return self._rule(place, saves, addend)
        if row not in self._made:
            self._made[row] = self._rule(cfa, saves)
        return self._made[row]

    def _rule(self, cfa: Place, saves: dict[int, Place], addend: int = 0) -> Rule | None:
        return _rule_of(cfa, tuple(saves.items()), self._entry.common.is_signal_frame, addend)

    def _advance(self, steps: int) -> None:
        self._starts.append(self._at)
        self._rows.append((self._cfa, dict(self._saves)))
        self._at += steps * self._entry.common.code_factor

    def _run(self, program: bytes) -> None:
        code = Cursor(program)
        while code.at < len(program):
            operation = code.byte()
            match operation >> 6, operation & 63:
                case 1, steps:
                    self._advance(steps)
                case 2, register:
                    self._save(register, IN_MEMORY, code.unsigned())
                case 3, register:
                    self._restore(register)
                case _, 2 | 3 | 4:
                    self._advance(code.fixed("BHI"[operation - 2]))
                case _, 0x0A if len(self._remembered) < _MAX_SAVED_STATES:
                    self._remembered.append((self._cfa, dict(self._saves)))
                case _, 0x0B if self._remembered:
                    self._cfa, self._saves = self._remembered.pop()
                case _, 0x0C | 0x0D | 0x0E | 0x0F | 0x12 | 0x13:
                    self._define_cfa(operation, code)
                case _, 0 | 0x2D:  # Nothing, and arm64's "the return address is signed".
                    pass
                case _, 0x2E:  # The size of pushed arguments, which only exceptions need.
                    code.unsigned()
                case _:
                    self._define_register(operation, code.unsigned(), code)

    def _define_cfa(self, operation: int, code: Cursor) -> None:
        if operation == 0x0F:
            self._cfa = code.take(code.unsigned())
            return
        _, base, offset = self._cfa if isinstance(self._cfa, Place) else _NOWHERE
        if operation in (0x0C, 0x0D, 0x12):
            base = code.unsigned()
        if operation in (0x0C, 0x0E):
            offset = code.unsigned()
        elif operation != 0x0D:
            offset = code.signed() * self._entry.common.data_factor
        self._cfa = Place(IS_VALUE, base, offset)

    def _define_register(self, operation: int, register: int, code: Cursor) -> None:
        match operation:
            case 0x05 | 0x14:
                self._save(register, IN_MEMORY if operation == 0x05 else IS_VALUE, code.unsigned())
            case 0x11 | 0x15:
                self._save(register, IN_MEMORY if operation == 0x11 else IS_VALUE, code.signed())
            case 0x06:
                self._restore(register)
            case 0x07:
                self._saves[register] = _NOWHERE
            case 0x08:
                self._saves.pop(register, None)
            case 0x09:
                self._saves[register] = Place(IS_VALUE, code.unsigned())
            case 0x10 | 0x16:
                value, addend = _evaluate(code.take(code.unsigned()), [Place(IS_VALUE, FROM_CFA)])
                value = _NOWHERE if addend else value
                self._saves[register] = _dereferenced(value) if operation == 0x10 else value
            case _:
                raise DamagedFile("its unwind table has an unknown instruction")

    def _save(self, register: int, kind: int, steps: int) -> None:
        self._saves[register] = Place(kind, FROM_CFA, steps * self._entry.common.data_factor)

    def _restore(self, register: int) -> None:
        self._saves.pop(register, None)
        if register in self._initial:
            self._saves[register] = self._initial[register]


_ARITHMETIC: dict[int, Callable[[int, int], int]] = {
    0x1A: operator.and_,
    0x1C: operator.sub,
    0x1E: operator.mul,
    0x22: operator.add,
    0x24: lambda value, shift: value << (shift & 63),
    0x2A: operator.ge,
}


def _dereferenced(value: Place) -> Place:
    return value._replace(kind=IN_MEMORY) if value.kind == IS_VALUE else _NOWHERE


def _evaluate(
    expression: bytes, stack: list[Place | int], address: int | None = None
) -> tuple[Place, int]:
    """Reduces the expressions that PLTs, signal frames and realigned stacks use to one Place.

    It also returns what is then added to a value from memory, as in OpenSSL's assembly.
    """
    code = Cursor(expression)
    try:
        while code.at < len(expression):
            operation = code.take(1)[0]
            if 0x30 <= operation < 0x50:
                stack.append(operation - 0x30)
            elif 0x08 <= operation <= 0x0F:
                stack.append(code.fixed("BbHhIiQq"[operation - 8]))
            elif operation == 0x70 + _X86_PC and address is not None:
                stack.append(address + code.signed())
            elif 0x70 <= operation < 0x90:
                stack.append(Place(IS_VALUE, operation - 0x70, code.signed()))
            elif operation == 0x06 and isinstance(top := stack.pop(), Place):
                stack.append(_dereferenced(top))
            else:
                right = code.unsigned() if operation == 0x23 else stack.pop()
                left, operation = stack.pop(), 0x22 if operation == 0x23 else operation
                if operation == 0x22 and code.at == len(expression):
                    match left, right:
                        case Place() as loaded, int(addend) if loaded.kind == IN_MEMORY:
                            return loaded, addend
                stack.append(_combined(operation, left, right))
        return result if isinstance(result := stack.pop(), Place) else _NOWHERE, 0
    except (IndexError, DamagedFile):
        return _NOWHERE, 0


def _combined(operation: int, left: Place | int, right: Place | int) -> Place | int:
    if isinstance(right, int) and operation in _ARITHMETIC:
        if isinstance(left, int):
            return _ARITHMETIC[operation](left, right) % 2**64
        if left.kind == IS_VALUE and operation in (0x1C, 0x22):
            return left._replace(offset=_ARITHMETIC[operation](left.offset, right))
    raise DamagedFile("its unwind table has an expression that is not supported")
