"""Call trees: from the outermost callers down, or from one function up."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from cardprof.analysis import keys, remarks
from cardprof.analysis.hotspots import MEASURES
from cardprof.analysis.keys import Values
from cardprof.analysis.selection import Selected, Selection, matches, no_match, select
from cardprof.analysis.stacks import Stacks, fold
from cardprof.analysis.table import Row, Table
from cardprof.common.errors import CardprofError
from cardprof.results.result import Result
from cardprof.symbols.model import CUT_STACK


@dataclass(slots=True)
class _Node:
    samples: float = 0
    weight: float = 0
    total: float = 0
    children: "dict[Values | None, _Node]" = field(default_factory=dict)

    def child(self, values: Values | None) -> "_Node":
        return self.children.get(values) or self.children.setdefault(values, _Node())


def _entries(folded: Stacks) -> Iterator[tuple[int, int, float, float]]:
    parts = (folded.groups, folded.leaves, folded.counts, folded.weights)
    return zip(*(part.tolist() for part in parts), strict=True)


def top_down(
    result: Result, selection: Selection, group_by: Sequence[str] = ("function",), least: float = 0
) -> Table:
    """Keys that belong to the sample, such as `thread`, each get a tree of their own."""
    selected, roots = select(result, selection), dict[Values, _Node]()
    for samples in selected.cards:
        folded = fold(samples, group_by, selection.inline)
        parents, labels = folded.tree["parent"].tolist(), folded.tree["label"].tolist()
        made: dict[tuple[int, int], _Node] = {}
        for group, leaf, count, weight in _entries(folded):
            path, at = [], leaf
            while at and (group, at) not in made:
                path.append(at)
                at = parents[at]
            node = made[group, at] if at else roots.setdefault(folded.group_values[group], _Node())
            for at in reversed(path):
                values = folded.labels[labels[at]]
                # By module or category, a run of calls within one is a single step.
                is_same = (
                    "function" not in group_by and parents[at] and labels[parents[at]] == labels[at]
                )
                node = made[group, at] = node if is_same else node.child(values)
            node.samples, node.weight = node.samples + count, node.weight + weight
    for root in roots.values():
        _add_up(root)
    return _table(result, selection, selected, roots, group_by, least)


def callers(result: Result, selection: Selection, function: str, least: float = 0) -> Table:
    """Each row's shares are of the function's own time, as reached through that caller."""
    selected, root = select(result, selection), _Node()
    known: list[Values | None] = []
    for samples in selected.cards:
        folded = fold(samples, ["function"], selection.inline)
        known += folded.labels
        parents, labels = folded.tree["parent"].tolist(), folded.tree["label"].tolist()
        wanted = [matches("function", values, [function]) for values in folded.labels]
        nearest = [0] * len(parents)  # In a recursion, only the innermost call counts.
        for at in range(1, len(parents)):
            nearest[at] = at if wanted[labels[at]] else nearest[parents[at]]
        sums: dict[int, _Node] = {}
        for _, leaf, count, weight in _entries(folded):
            if at := nearest[leaf]:
                _add(
                    sums.setdefault(at, _Node()),
                    _Node(count * (at == leaf), weight * (at == leaf), weight),
                )
        for at, part in sums.items():
            node = root
            while at:
                _add(node := node.child(folded.labels[labels[at]]), part)
                at = parents[at]
    if not any(matches("function", values, [function]) for values in known):
        raise CardprofError(no_match("function", [function], known))
    return _table(result, selection, selected, {(): root}, ["function"], least)


def _add(node: _Node, part: _Node) -> None:
    node.samples += part.samples
    node.weight += part.weight
    node.total += part.total


def _add_up(root: _Node) -> None:
    order = [root]
    for node in order:
        order.extend(node.children.values())
    for node in reversed(order):
        node.total = node.weight + sum(child.total for child in node.children.values())


def _table(
    result: Result,
    selection: Selection,
    selected: Selected,
    roots: dict[Values, _Node],
    group_by: Sequence[str],
    least: float,
) -> Table:
    outer = keys.columns_of([key for key in group_by if key in keys.SAMPLE_KEYS])
    inner = keys.columns_of([key for key in group_by if key in keys.CODE_KEYS])
    cut = tuple(
        CUT_STACK if c.key in ("function", "category", "file", "module") else None for c in inner
    )
    rows: list[Row] = []
    names, hidden = [column.key for column in outer + inner], 0
    for group, root in sorted(roots.items(), key=lambda item: -item[1].total):
        due: list[tuple[int, Values | None, _Node]] = [(-1, None, root)]
        while due:
            depth, values, node = due.pop()
            if depth >= 0:
                cells = group + (cut if values is None else values)
                row: Row = {"depth": depth, **dict(zip(names, cells, strict=True))}
                row["samples"] = int(node.samples)
                row["share"] = node.weight / selected.weight
                row["total_share"] = node.total / selected.weight
                rows.append(row)
            shown = [(v, n) for v, n in node.children.items() if n.total >= least * selected.weight]
            hidden += len(node.children) - len(shown)
            due += [
                (depth + 1, *child) for child in sorted(shown, key=lambda child: child[1].total)
            ]
    notes = remarks.on_table(result, selection, selected, group_by)
    if hidden:
        notes.insert(0, f"Branches under {least:.1%} are left out; --min-share 0 shows them.")
    if all(samples.card.index.summary.call_graph == "none" for samples in selected.cards):
        notes.insert(0, "This result has no call stacks; record with --call-graph fp or dwarf.")
    return Table(MEASURES + list(dict.fromkeys(outer + inner)), rows, notes)
