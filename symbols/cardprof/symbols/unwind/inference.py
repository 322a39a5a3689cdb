"""Works out rules for code without unwind tables, from what it does on its way to a return.

Hand-written kernels and the code of many JITs have no tables and no frame pointer. But every way
from an instruction to its function's return undoes the same frame, so any one of them will do.
"""

from collections import deque
from collections.abc import Callable
from functools import lru_cache, partial

from cardprof.symbols.unwind.rules import (
    FROM_CFA,
    IN_MEMORY,
    IS_VALUE,
    UNDEFINED,
    Place,
    Rule,
    can_apply,
)
from cardprof.symbols.unwind.steps import Effect, Machine, Step, Value

_LONGEST_INSTRUCTION = 15
_MOST_STEPS = 30_000
_MOST_STEPS_TO_A_FRAME = 12
_KEPT_STEPS = 4096

# The caller's registers, as values of the registers and the memory before some instruction.
_Caller = dict[int, Value | None]


class Inference:
    """The rules of one module's code. `read` returns up to so many bytes from an address.

    `table_start` gives the start of the function with an unwind table that covers an address, if
    one does. With `keeps_frame_pointer`, it only looks whether a frame is yet to be made or is
    already undone.
    """

    def __init__(
        self,
        machine: Machine,
        read: Callable[[int, int], bytes],
        table_start: Callable[[int], int | None],
        keeps_frame_pointer: bool,
    ) -> None:
        self._machine, self._table_start = machine, table_start
        # The ways from neighbouring addresses soon meet.
        self._decoded = lru_cache(_KEPT_STEPS)(partial(_decoded, machine, read))
        self._keeps_frame_pointer = keeps_frame_pointer
        self._callers: dict[int, _Caller] = {}
        self._dead_ends: set[int] = set()
        followed = (machine.stack_pointer, machine.return_address, *machine.preserved)
        self._unchanged: _Caller = {register: Value(register) for register in followed}

    def rule(self, address: int) -> Rule | None:
        """Returns the rule before the instruction at an address, or None if the code shows none."""
        if address not in self._callers:
            self._explore(address)
        caller = self._callers.get(address)
        return _as_rule(caller, self._machine) if caller else None

    def _explore(self, start: int) -> None:
        """Looks for a way out, and notes the caller's registers at each instruction on that way.

        It prefers ways without calls, since a call that never returns leads into other code.
        """
        most = _MOST_STEPS_TO_A_FRAME if self._keeps_frame_pointer else _MOST_STEPS
        came_from: dict[int, tuple[int, Step] | None] = {start: None}
        waiting = deque([start])
        while waiting and len(came_from) < most:
            address = waiting.pop()
            origin = came_from[address]
            if address in self._dead_ends:
                continue
            if address not in self._callers:
                step = self._step(address, origin[1] if origin else Step())
                if not (after := self._caller_after(step)):
                    for following in step.following:
                        if following not in came_from:
                            came_from[following] = address, step
                            (waiting.appendleft if step.is_call else waiting.append)(following)
                    continue
                self._callers[address] = _before(step, after)
            while origin := came_from[address]:
                self._callers[origin[0]] = _before(origin[1], self._callers[address])
                address = origin[0]
            return
        if not self._keeps_frame_pointer:
            self._dead_ends.update(came_from)

    def _step(self, address: int, previous: Step) -> Step:
        """Returns the step at an address. It leads nowhere if it is another function's."""
        if previous.is_jump or previous.is_call or previous.is_padding:
            start = self._table_start(address)
            if start == address and previous.is_jump:
                return self._machine.step(self._machine.plain_return, address)
            if start is not None:
                return Step()
        step = self._decoded(address)
        if (previous.is_call and step.is_padding) or (step.is_call and self._keeps_frame_pointer):
            return Step()
        return step

    def _caller_after(self, step: Step) -> _Caller | None:
        """Returns the caller's registers after a step, if the step itself shows them."""
        machine = self._machine
        if step.returns:
            return self._unchanged
        if step.sets_frame_pointer and self._keeps_frame_pointer:
            frame = machine.frame_pointer
            return {
                machine.stack_pointer: Value(frame, 16),
                frame: Value(Value(frame)),
                machine.return_address: Value(Value(frame, 8)),
            }
        return None


def _decoded(machine: Machine, read: Callable[[int, int], bytes], address: int) -> Step:
    code = read(address, _LONGEST_INSTRUCTION)
    return machine.step(code, address) if code else Step()


def _before(step: Step, caller: _Caller) -> _Caller:
    """Returns the caller's registers before a step, given them after it."""
    for effect in reversed(step.effects):
        changed = {
            register: earlier
            for register, value in caller.items()
            if value and (earlier := _earlier(value, effect)) is not value
        }
        if changed:
            caller = caller | changed
    return caller


def _earlier(value: Value, effect: Effect) -> Value | None:
    """Returns what a value is in terms of the state before an effect."""
    if value.root == effect.target:
        return effect.value and Value(effect.value.root, effect.value.offset + value.offset)
    if isinstance(value.root, int) or (place := _earlier(value.root, effect)) is value.root:
        return value
    is_too_deep = place and _depth(place) > 1
    return Value(place, value.offset) if place and not is_too_deep else None


def _depth(value: Value) -> int:
    return 0 if isinstance(value.root, int) else 1 + _depth(value.root)


def _as_rule(caller: _Caller, machine: Machine) -> Rule | None:
    if not (cfa := caller[machine.stack_pointer]):
        return None
    saves = {
        register: _as_place(caller.get(register), cfa)
        for register in (*machine.preserved, machine.return_address)
        if caller.get(register) != Value(register)
    }
    if isinstance(cfa.root, int):
        rule = Rule(Place(IS_VALUE, cfa.root, cfa.offset), tuple(saves.items()))
    elif isinstance(cfa.root.root, int):
        place = Place(IN_MEMORY, cfa.root.root, cfa.root.offset)
        rule = Rule(place, tuple(saves.items()), cfa_addend=cfa.offset)
    else:
        return None
    is_lost = saves.get(machine.return_address) == Place(UNDEFINED)
    return rule if can_apply(rule) and not is_lost else None


def _as_place(value: Value | None, cfa: Value) -> Place:
    if value and isinstance(value.root, int):
        return Place(IS_VALUE, value.root, value.offset)
    if value and isinstance(slot := value.root, Value) and not value.offset:
        if slot.root == cfa.root:
            return Place(IN_MEMORY, FROM_CFA, slot.offset - cfa.offset)
        if isinstance(slot.root, int):
            return Place(IN_MEMORY, slot.root, slot.offset)
    return Place(UNDEFINED)
