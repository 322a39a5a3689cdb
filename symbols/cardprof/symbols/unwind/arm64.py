"""The steps of arm64. The few instructions that matter are read from their bit fields."""

from cardprof.symbols.unwind.steps import Effect, Machine, Step, Value

_FP, _LINK, _SP = 29, 30, 31  # In most fields 31 is the zero register instead.
_PRESERVED = tuple(range(19, 30))
_CALL = tuple(Effect(n, None) for n in (*range(19), _LINK))
_RETURNS = (0xD65F03C0, 0xD65F0BFF, 0xD65F0FFF)
_PLT_JUMPS = (0xD61F0200, 0xD61F0220)  # Through x16 and x17.
_PADDING = (0xD503201F, 0xD503245F, 0xD503233F)  # nop, bti c, paciasp


def signed_field(word: int, lowest: int, width: int) -> int:
    sign = 1 << width - 1
    return ((word >> lowest) % (1 << width) ^ sign) - sign


def is_direct_call(word: int) -> bool:
    return word >> 26 == 0b100101


def is_indirect_call(word: int) -> bool:
    return word & 0xFEFFF000 == 0xD63F0000


def _step(code: bytes, address: int) -> Step:
    word, after = int.from_bytes(code[:4], "little"), address + 4
    if word in _RETURNS or word in _PLT_JUMPS:
        return Step(returns=True)
    if is_direct_call(word) or is_indirect_call(word):
        return Step((after,), _CALL, is_call=True)
    if word >> 26 == 0b000101:
        return Step((address + 4 * signed_field(word, 0, 26),), is_jump=True)
    if word >> 24 == 0x54 or word >> 26 & 31 == 0b01101:  # b.cond; cbz and tbz
        width = 14 if word >> 25 & 63 == 0b011011 else 19
        first, second = sorted((after, address + 4 * signed_field(word, 5, width)))
        return Step((first, second))
    if word >> 16 == 0 or word >> 25 == 0b1101011 or word >> 21 == 0x6A1:  # udf, br, brk
        return Step()
    effects = _effects(word)
    sets_frame_pointer = any(e.target == _FP and e.value and e.value.root == _SP for e in effects)
    return Step(
        (after,), effects, is_padding=word in _PADDING, sets_frame_pointer=sets_frame_pointer
    )


def _effects(word: int) -> tuple[Effect, ...]:
    target, source = word & 31, word >> 5 & 31
    if word >> 23 in (0x122, 0x1A2):  # add and sub, of a constant
        constant = (word >> 10 & 0xFFF) << 12 * (word >> 22 & 1)
        return (Effect(target, Value(source, -constant if word >> 30 & 1 else constant)),)
    if word & 0xFFE0FFE0 == 0xAA0003E0 and _SP not in (target, word >> 16 & 31):  # mov
        return (Effect(target, Value(word >> 16 & 31)),)
    if word & 0x0A000000 == 0x08000000:
        return _transfer_effects(word)
    is_integer = word >> 26 & 7 == 0b100 or word >> 25 & 7 == 0b101
    if is_integer and target != _SP:
        return (Effect(target, None),)
    # `and sp, ...`, a sum of sp and a register, and SVE's addvl.
    moves_stack = (
        word >> 23 == 0x124 or word >> 21 in (0x459, 0x659) or word & 0xFFA0F800 == 0x04205000
    )
    return (Effect(target, None),) if moves_stack else ()


def _transfer_effects(word: int) -> tuple[Effect, ...]:
    """Returns the effects of a load or a store."""
    base, is_vector = word >> 5 & 31, word >> 26 & 1
    if word >> 27 & 7 == 0b101:  # A pair.
        size = 4 << (word >> 30 if is_vector else word >> 31)
        registers = [word & 31, word >> 10 & 31]
        offset, mode, is_load = size * signed_field(word, 15, 7), word >> 23 & 3, word >> 22 & 1
    elif word >> 27 & 7 == 0b111 and (word >> 24 & 1 or not word >> 21 & 1):
        size, registers, is_load = 1 << (word >> 30), [word & 31], word >> 22 & 3
        offset, mode = signed_field(word, 12, 9), word >> 10 & 3
        if word >> 24 & 1:
            offset, mode = size * (word >> 10 & 0xFFF), 0
    elif is_vector:  # Of whole structures, perhaps moving its base on.
        return (Effect(base, None),) if word >> 23 & 1 and word >> 27 & 7 == 1 else ()
    else:
        return (Effect(word & 31, None),) if word >> 22 & 1 and word & 31 != _SP else ()
    is_moved_after, moves_base = mode == 1, mode in (1, 3)
    effects = []
    for n, register in enumerate([] if is_vector else registers):
        place = Value(base, n * size + (0 if is_moved_after else offset))
        if not is_load:
            effects.append(
                Effect(place, Value(register) if size == 8 and register != _SP else None)
            )
        elif register != _SP:
            effects.append(Effect(register, Value(place) if size == 8 else None))
    effects.sort(key=lambda effect: effect.target == base)  # The other load needs the old base.
    return (*effects, Effect(base, Value(base, offset))) if moves_base else tuple(effects)


MACHINE = Machine(_FP, _SP, _LINK, _PRESERVED, _step, _RETURNS[0].to_bytes(4, "little"))
