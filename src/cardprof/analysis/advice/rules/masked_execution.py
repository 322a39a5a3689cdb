"""Lanes that take different paths are switched off by masks, and still cost their time.

Samples do not show how many lanes were on, and a bounds check makes masks with nearly all of them
on. So a mask alone is no evidence: the data must decide what is thrown away. A loop that runs
until its last lane is done is not reported: neighbours often need about the same rounds anyway.
"""

import re
from collections import defaultdict
from collections.abc import Iterator

from cardprof.analysis.advice import hot_code
from cardprof.analysis.advice.finding import Finding
from cardprof.analysis.advice.profile import Profile
from cardprof.symbols.disassembly.instruction import Instruction, Trait

MARKS_CODE = True
_MASKED_SHARE = 0.3  # Of the function. With half of the lanes off, a repair saves half of that.
_SHORTEST_SIDE = 2  # Arithmetic instructions. With fewer, choosing is cheaper than any branch.
_LONGEST_BLOCK = 500  # Instructions that are followed. The work grows with its square.
_BLENDS = re.compile(r"v?p?blend[vm]\w+|bi[tf]|bsl")
_READS_ITS_RESULT = re.compile(r"vfn?m(add|sub)\w+|[^v]\w+")
_REGISTER = re.compile(r"\b(?:[xyz]mm|(?=k))(k?\d+)\b")  # x86's. All widths of one are the same.


def find(profile: Profile) -> Iterator[Finding]:
    for hot in profile.shared(hot_code.hot):
        blocks = (b.rows for b in hot.listing.blocks if hot.costs[b.rows.start : b.rows.stop].any())
        yield from hot.findings(
            [row for rows in blocks for row in _on_one_side(hot.listing.instructions, rows)],
            _MASKED_SHARE,
            "Both sides of a branch are computed for every lane, and a mask keeps one. They",
            "Sort the work by branch, and give each side a launch or loop of its own.",
        )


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
