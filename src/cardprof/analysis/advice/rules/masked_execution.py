"""Lanes that take different paths are switched off by masks, and still cost their time.

Samples do not show how many lanes were on, and a bounds check makes masks with nearly all of them
on. So a mask alone is no evidence: the data must decide what is thrown away.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import partial

from cardprof.analysis.advice import hot_code
from cardprof.analysis.advice.finding import Finding
from cardprof.analysis.advice.hot_code import Hot
from cardprof.analysis.advice.profile import Profile
from cardprof.symbols.disassembly.instruction import Flow, Instruction, Trait

MARKS_CODE = True
_MASKED_SHARE = 0.3  # Of the function. With half of the lanes off, a repair saves half of that.
_SHORTEST_SIDE = 2  # Arithmetic instructions. With fewer, choosing is cheaper than any branch.
_LONGEST_BLOCK = 500  # Instructions that are followed. The work grows with its square.
_ASKS_THE_LANES = re.compile(
    r"k(or)?test\w|kmov\w|v?ptest|vtestp[sd]|v?p?movmsk\w+|[us]m(ax|in)[vp]"
)
_COUNTS = ("cmp", "inc", "dec", "add", "sub", "subs")
_BLENDS = re.compile(r"v?p?blend[vm]\w+|bi[tf]|bsl")
_READS_ITS_RESULT = re.compile(r"vfn?m(add|sub)\w+|[^v]\w+")
_REGISTER = re.compile(r"\b(?:[xyz]mm|(?=k))(k?\d+)\b")  # x86's. All widths of one are the same.


def find(profile: Profile) -> Iterator[Finding]:
    for hot in profile.shared(hot_code.hot):
        divergent = hot.findings(
            hot.loops(partial(_waits_for_its_last_lane, hot)),
            _MASKED_SHARE,
            "A loop that masks its finished lanes until the last is done",
            "If neighbours need very different numbers of rounds, sort or compact the work so "
            "that they need the same, or give all a fixed number.",
            Trait.MASKED,
        )
        blocks = (b.rows for b in hot.listing.blocks if hot.costs[b.rows.start : b.rows.stop].any())
        yield from list(divergent) or hot.findings(
            [row for rows in blocks for row in _on_one_side(hot.listing.instructions, rows)],
            _MASKED_SHARE,
            "Both sides of a branch are computed for every lane, and a mask keeps one. They",
            "Sort the work by branch, and give each side a launch or loop of its own.",
        )


def _waits_for_its_last_lane(hot: Hot, loop: int, body: list[Instruction]) -> bool:
    """Returns whether a loop keeps some lanes' values, and the lanes decide when it is left."""
    if not any(each.traits & Trait.MASKED or _BLENDS.fullmatch(each.mnemonic) for each in body):
        return False
    listing = hot.listing
    inside = set(listing.loops[loop].blocks)
    exits = (
        [listing.instructions[row] for row in block.rows]
        for block in (listing.blocks[number] for number in inside)
        if block.loop == loop and set(block.successors) - inside
    )
    return any(map(_branches_on_lanes, exits))


def _branches_on_lanes(block: list[Instruction]) -> bool:
    """Whether the lanes were asked more recently than a counter was."""
    for instruction in reversed(block[:-1]):
        if _ASKS_THE_LANES.fullmatch(instruction.mnemonic):
            return block[-1].flow == Flow.BRANCH
        if instruction.mnemonic in _COUNTS:
            break
    return False


def _on_one_side(instructions: list[Instruction], rows: range) -> set[int]:
    """The rows of a block that feed only one of two values between which a comparison chooses."""
    feeding: dict[str, set[int]] = defaultdict(set)  # By register.
    found: set[int] = set()
    for row in rows[:_LONGEST_BLOCK]:
        instruction = instructions[row]
        target, _, others = instruction.text.partition(",")
        if "[" in target or not (written := _REGISTER.findall(target)):
            continue
        result, *masks = written
        sources = [feeding[name] for name in _REGISTER.findall(others)]
        if _READS_ITS_RESULT.fullmatch(instruction.mnemonic):
            sources.append(feeding[result])
        new = {row}.union(*sources)
        if _BLENDS.fullmatch(instruction.mnemonic) and len(sources) + len(masks) == 3:
            first, second, mask = *sources, *(feeding[name] for name in masks)
        else:
            first, second, mask = new, feeding[result], feeding[masks[0]] if masks else set()
            new = new | second if masks else new
        if any(instructions[n].mnemonic.startswith("vcmp") for n in mask):
            sides = (first - second - mask, second - first - mask)
            arithmetic = [
                [n for n in s if instructions[n].traits & Trait.PACKED_FLOAT] for s in sides
            ]
            if min(map(len, arithmetic)) >= _SHORTEST_SIDE:
                found |= sides[0] | sides[1]
        feeding[result] = new
    return found
