"""One build of one function, instruction by instruction."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from cardprof.analysis.code import flow, targets
from cardprof.analysis.code.flow import Block, Loop
from cardprof.symbols.code.machine_code import Code
from cardprof.symbols.disassembly.instruction import SCALABLE, Flow, Instruction, Trait
from cardprof.symbols.dwarf.messages import Chain
from cardprof.symbols.dwarf.sources import SourceFile
from cardprof.symbols.model import Function


@dataclass
class Counts:
    """One event's samples on each instruction."""

    samples: NDArray[np.int64]
    weights: NDArray[np.float64]  # The sums of their periods.
    whole: float  # The weight of all selected samples, in whichever function.
    time_ns: NDArray[np.float64] | None = None  # The CPU time that they stand for, if known.
    may_skid: bool = True
    noun: str = "sample"  # What is counted.
    has_callees: bool = False  # A call counts for all that happens under it.

    @cached_property
    def shares(self) -> NDArray[np.float64]:
        """Each instruction's share of this listing's samples."""
        return self.weights / (self.weights.sum() or 1.0)

    @property
    def share_of_whole(self) -> float:
        return float(self.weights.sum()) / self.whole


@dataclass
class Origin:
    """Where a build came from. What is unknown is empty."""

    cards: list[str] = field(default_factory=list)
    device: str = ""
    program: int | None = None  # As `kernels --builds` numbers it.
    options: str | None = None
    variant: str = ""  # Such as the work-group size that it was made for.
    ran: bool | None = None
    lanes: int | None = None  # The work-items in a vector, if the compiler said.


@dataclass
class Listing:
    """One build of one function: its instructions, with their samples and lines.

    Everything "by row" is indexed like `instructions`. Without the code's bytes, those are only
    the sampled addresses, with no text.
    """

    function: Function
    symbol: str
    code: Code
    architecture: str
    instructions: list[Instruction]
    events: dict[str, Counts] = field(default_factory=dict)  # The selection's event is first.
    build: int = 1  # Its place among the function's builds, the hottest first.
    origin: Origin = field(default_factory=Origin)
    frames: list[Chain] = field(default_factory=list)  # By row.
    sources: dict[str, SourceFile] = field(default_factory=dict)  # By a frame's `file`.
    stalls: dict[str, NDArray[np.int64]] = field(default_factory=dict)  # Samples by reason and row.
    findings: dict[int, list[str]] = field(default_factory=dict)  # By address.
    intermediate: list[str] = field(default_factory=list)  # Lines of IR, in place of instructions.
    is_python: bool = False  # Each row then stands for a line, and its address is that line.
    no_code: str = ""  # The reason, and the fix.
    no_lines: str = ""
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.frames = self.frames or [()] * len(self.instructions)

    @cached_property
    def counts(self) -> Counts:
        size = len(self.instructions)
        return next(iter(self.events.values()), Counts(np.zeros(size, np.int64), np.zeros(size), 1))

    @property
    def size(self) -> int:
        return sum(len(instruction.code) for instruction in self.instructions)

    @property
    def is_decoded(self) -> bool:
        return any(instruction.flow != Flow.UNKNOWN for instruction in self.instructions)

    @cached_property
    def main_file(self) -> str:
        """The file that the function itself is in."""
        files = Counter(chain[-1].file for chain in self.frames if chain and chain[-1].line)
        return files.most_common(1)[0][0] if files else ""

    @cached_property
    def _linked(self) -> dict[int, str]:
        return targets.linked_names(self.code, self.instructions)

    @cached_property
    def _flow(self) -> tuple[list[Block], list[Loop]]:
        if self.no_code or self.is_python:
            return [], []
        blocks = flow.blocks_of(self.instructions, self._linked)
        return blocks, flow.loops_of(self.instructions, blocks)

    @property
    def blocks(self) -> list[Block]:
        return self._flow[0]

    @property
    def loops(self) -> list[Loop]:
        return self._flow[1]

    @cached_property
    def targets(self) -> dict[int, str]:
        """By row: the name of what it calls, branches to or refers to."""
        return targets.target_names(self.code, self.instructions, self.blocks, self._linked)

    @cached_property
    def block_of(self) -> list[int | None]:
        """By row: the number of its block."""
        numbers: list[int | None] = [n for n, block in enumerate(self.blocks) for _ in block.rows]
        return numbers or [None] * len(self.instructions)

    @cached_property
    def loop_of(self) -> list[int | None]:
        """By row: its innermost loop."""
        return [None if n is None else self.blocks[n].loop for n in self.block_of]

    def rows_of(self, loop: int, nested: bool = True) -> list[int]:
        blocks = (self.blocks[n] for n in self.loops[loop].blocks)
        return [row for block in blocks if nested or block.loop == loop for row in block.rows]

    def share(self, rows: Iterable[int]) -> float:
        """Returns these rows' share of this listing's samples."""
        return min(float(self.counts.shares[list(rows)].sum()), 1.0)

    @cached_property
    def hottest_loop(self) -> int | None:
        """The loop with the most samples, not counting those of the loops within it."""
        shares = [self.share(self.rows_of(n, nested=False)) for n in range(len(self.loops))]
        return shares.index(max(shares)) if any(shares) else None

    def vector_bits(self, rows: Iterable[int] | None = None) -> int:
        """The widest vector of its arithmetic, or else, if it has none, of any instruction."""
        chosen = self.instructions if rows is None else [self.instructions[row] for row in rows]
        floats = [
            each for each in chosen if each.traits & (Trait.SCALAR_FLOAT | Trait.PACKED_FLOAT)
        ]
        widths = {each.vector_bits for each in floats or chosen}
        return SCALABLE if SCALABLE in widths else max(widths, default=0)

    def before(self, row: int) -> Iterator[int]:
        """The rows that can run just before this one, whose samples may have skidded here."""
        if (number := self.block_of[row]) is None:
            return
        if row != self.blocks[number].rows[0]:
            yield row - 1
        else:
            yield from (self.blocks[n].rows[-1] for n in self.blocks[number].predecessors)
