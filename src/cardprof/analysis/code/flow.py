"""Basic blocks and loops."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from cardprof.symbols.disassembly.instruction import Flow, Instruction, Trait

_FALLS_THROUGH = (Flow.NEXT, Flow.CALL, Flow.BRANCH, Flow.UNKNOWN)
_ENDS_A_BLOCK = (Flow.BRANCH, Flow.JUMP, Flow.RETURN, Flow.STOP)
_MAX_DEPTH = 32  # Each level is a pass over the blocks. Deeper loops count as part of their parent.
_TABLE = -1  # Stands between the jumps through a table and the places that they may reach.


@dataclass
class Block:
    rows: range  # Of the instructions.
    successors: list[int] = field(default_factory=list)
    predecessors: list[int] = field(default_factory=list)
    loop: int | None = None  # The innermost.


@dataclass
class Loop:
    blocks: list[int]  # Also those of the loops within it.
    head: int  # The block at which it is entered.
    parent: int | None
    depth: int  # 1 for an outermost loop.


def blocks_of(instructions: Sequence[Instruction], leaving: Collection[int] = ()) -> list[Block]:
    """Splits the instructions into basic blocks.

    The `leaving` rows go to another function, whatever their unlinked bytes say.
    """
    row_at = {instruction.address: row for row, instruction in enumerate(instructions)}
    targets = {
        row: row_at[jump.target]
        for row, jump in enumerate(instructions)
        if jump.target in row_at and jump.flow != Flow.CALL and row not in leaving
    }
    starts = {0, *targets.values()}
    is_filler = False
    for row, instruction in enumerate(instructions):
        if is_filler and not instruction.traits & Trait.PADDING:  # A jump table may lead here.
            starts.add(row)
            is_filler = False
        if instruction.flow in _ENDS_A_BLOCK and not (
            is_filler and instruction.traits & Trait.PADDING
        ):
            starts.add(row + 1)
            is_filler = instruction.flow != Flow.BRANCH
    firsts = sorted(start for start in starts if start < len(instructions))
    ends = [*firsts[1:], len(instructions)]
    blocks = [Block(range(first, end)) for first, end in zip(firsts, ends, strict=False)]
    number_at = {first: number for number, first in enumerate(firsts)}
    for number, block in enumerate(blocks):
        last = block.rows[-1]
        rows = [targets.get(last), last + 1 if instructions[last].flow in _FALLS_THROUGH else None]
        if number and instructions[block.rows[0] - 1].flow not in _FALLS_THROUGH:
            is_padding = all(instructions[row].traits & Trait.PADDING for row in block.rows)
            rows = [] if is_padding and not block.predecessors else rows
        block.successors = sorted({number_at[row] for row in rows if row in number_at})
        for successor in block.successors:
            blocks[successor].predecessors.append(number)
    return blocks


def loops_of(instructions: Sequence[Instruction], blocks: Sequence[Block]) -> list[Loop]:
    """Returns the loops, parents before their children, and sets each block's `loop`.

    A loop is a set of blocks that all reach each other. Without the ways back to where it is
    entered, the same search finds the loops within. That also serves loops with several entries.
    """
    edges = _edges(instructions, blocks)
    sources: dict[int, list[int]] = {node: [] for node in edges}
    for node, successors in edges.items():
        for successor in successors:
            sources[successor].append(node)
    loops: list[Loop] = []

    def search(nodes: set[int], parent: int | None, depth: int) -> None:
        for cycle in sorted(_cycles(nodes, edges), key=lambda found: min(found - {_TABLE})):
            members = sorted(cycle - {_TABLE})
            entries = [n for n in members if not n or not cycle.issuperset(sources[n])] or members
            loops.append(Loop(members, entries[0], parent, depth))
            for member in members:
                blocks[member].loop = len(loops) - 1
            if depth < _MAX_DEPTH:
                search(cycle.difference(entries), len(loops) - 1, depth + 1)

    search(set(edges), None, 1)
    return loops


def _edges(instructions: Sequence[Instruction], blocks: Sequence[Block]) -> dict[int, list[int]]:
    edges = {number: list(block.successors) for number, block in enumerate(blocks)}
    edges[_TABLE] = [n for n, block in enumerate(blocks) if n and not block.predecessors]
    for number, block in enumerate(blocks):
        last = instructions[block.rows[-1]]
        if last.flow == Flow.JUMP and last.target is None and last.reference is None:
            edges[number].append(_TABLE)
    return edges


def _cycles(nodes: set[int], edges: Mapping[int, Sequence[int]]) -> Iterator[set[int]]:
    """Tarjan's strongly connected components, without recursion, and only those with a cycle."""
    order: dict[int, int] = {}
    lowest: dict[int, int] = {}  # Only of the nodes that are still on the stack.
    stack: list[int] = []
    for root in nodes:
        path = [] if root in order else [(root, iter(edges[root]))]
        while path:
            node, rest = path[-1]
            if node not in order:
                order[node] = lowest[node] = len(order)
                stack.append(node)
            for successor in rest:
                if successor in nodes and successor not in order:
                    path.append((successor, iter(edges[successor])))
                    break
                lowest[node] = min(lowest[node], lowest.get(successor, lowest[node]))
            else:
                path.pop()
                if lowest[node] < order[node]:
                    lowest[path[-1][0]] = min(lowest[path[-1][0]], lowest[node])
                    continue
                component: set[int] = set()
                while node not in component:
                    component.add(member := stack.pop())
                    del lowest[member]
                if len(component) > 1 or node in edges[node]:
                    yield component
