"""Call trees: from the outermost callers down, or from one function up."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from msgspec import Struct

from cardprof.analysis.notes.samples import sample_notes
from cardprof.analysis.profile.hotspots import measures_of
from cardprof.analysis.select import keys
from cardprof.analysis.select.keys import Values
from cardprof.analysis.select.samples import Array
from cardprof.analysis.select.selection import (
    Matcher,
    Selected,
    Selection,
    matcher,
    no_match,
    select,
)
from cardprof.analysis.sums.stacks import Stacks, fold
from cardprof.analysis.table import Row, Table
from cardprof.common.errors import CardprofError
from cardprof.results.decode import native
from cardprof.results.index import stacks
from cardprof.results.index.stacks import Relabelling
from cardprof.results.result import Result
from cardprof.results.trace.arrays import compact
from cardprof.symbols.model import CUT_STACK


class _Branches(Struct):
    """The nodes of a tree, with their sums. Node 0 is the root, and its children are the groups."""

    parents: Array
    labels: Array  # For a group, its number.
    counts: Array
    weights: Array
    totals: Array


def _of_all_cards(
    selected: Selected, group_by: Sequence[str], inline: bool, most_rows: int | None
) -> tuple[Stacks, int]:
    """Returns one tree for all cards, and the step: it has one sample in so many.

    A stack may stand in it once for each card.
    """
    spanned = sum(samples.span.stop - samples.span.start for samples in selected.cards)
    step = min(selected.count, spanned) // most_rows + 1 if most_rows else 1
    if selected.derived:  # One row may outweigh all others, so none can stand for its neighbours.
        step = 1
    labels: dict[Values | None, int] = {}
    groups: dict[Values, int] = {}
    trees, parts = [np.zeros(1, native.NODE)], [[np.empty(0, np.uint32)] * 4]
    for samples in selected.cards:
        folded, shift = fold(samples, group_by, inline, step), sum(map(len, trees)) - 1
        tree = folded.tree[1:]
        tree["parent"] += np.uint32(shift) * (tree["parent"] > 0)
        used, places = compact(tree["label"], len(folded.labels))
        tree["label"] = _numbered(labels, [folded.labels[n] for n in used.tolist()])[places]
        trees.append(tree)
        leaves = folded.leaves + np.uint32(shift) * (folded.leaves > 0)
        numbers = _numbered(groups, folded.group_values)[folded.groups]
        parts.append([numbers, leaves, folded.counts, folded.weights])
    columns = [np.concatenate(column) for column in zip(*parts, strict=True)]
    order = np.argsort(columns[0], kind="stable")
    tree = np.concatenate(trees)
    return Stacks(tree, list(labels), list(groups), *(c[order] for c in columns)), step


def _numbered(known: dict[Any, int], values: Sequence[object]) -> Array:
    return np.array([known.setdefault(value, len(known)) for value in values], np.uint32)


def top_down(
    result: Result,
    selection: Selection,
    group_by: Sequence[str] = ("function",),
    least: float = 0,
    most_rows: int | None = None,
) -> Table:
    """Returns the call tree from the outermost callers down, without branches under `least`.

    Keys that belong to the sample, such as `thread`, each get a tree of their own.
    """
    selected = select(result, selection)
    folded, step = _of_all_cards(selected, group_by, selection.inline, most_rows)
    same = Relabelling.one_to_one(np.arange(len(folded.labels), dtype=np.uint32))
    # By module or category, a run of calls within one is a single step.
    merges_runs = "function" not in group_by
    tree, leaves = stacks.relabel(folded.tree, same, folded.leaves, folded.groups, merges_runs)
    counts, weights = (np.bincount(leaves, a, len(tree)) for a in (folded.counts, folded.weights))
    labels = tree["label"].astype(np.int64) - same.size * (tree["parent"] == 0)
    branches = _Branches(
        tree["parent"], labels, counts, weights, stacks.branch_weights(tree, weights)
    )
    return _thinned(_table(result, selection, selected, folded, branches, group_by, least), step)


def _thinned(table: Table, step: int) -> Table:
    if step > 1:
        table.notes.insert(0, f"This tree shows an even selection: one sample in {step:,}.")
    return table


def _matcher(function: str | Values, known: Iterable[Values | None]) -> Matcher:
    if isinstance(function, str):
        return matcher("function", [function], known)
    return lambda values: values == function


def callers(
    result: Result,
    selection: Selection,
    function: str | Values,
    least: float = 0,
    most_rows: int | None = None,
) -> Table:
    """Returns the tree of one function's callers.

    Each row's shares are of the function's own time, as reached through that caller. `function` is
    a pattern, or one function's module, name and where.
    """
    selected = select(result, selection)
    folded, step = _of_all_cards(selected, ["function"], selection.inline, most_rows)
    is_it = _matcher(function, folded.labels)
    is_wanted = np.array(list(map(is_it, folded.labels)), bool)
    if not is_wanted.any():  # It may still be in stacks that are not selected.
        labelled = (keys.label(s.card, ["function"], selection.inline) for s in selected.cards)
        known = [values for of_card in labelled for values in of_card.values]
        if not any(map(is_it, known)):
            name = function if isinstance(function, str) else f"{function[1]} in {function[0]}"
            raise CardprofError(no_match("function", [name], known))
        is_wanted = np.append(is_wanted, False)  # There may be no stack at all.
    parents, labels = folded.tree["parent"], folded.tree["label"]
    at, seeking = folded.leaves.copy(), np.arange(len(folded.leaves))
    # In a recursion, only the innermost call counts.
    while len(seeking := seeking[(at[seeking] > 0) & ~is_wanted[labels[at[seeking]]]]):
        at[seeking] = parents[at[seeking]]
    is_leaf = at == folded.leaves
    amounts = np.array([folded.counts * is_leaf, folded.weights * is_leaf, folded.weights])
    levels = [np.zeros((5, 2))]  # The root, and its one group.
    levels[0][4] = smallest = least * folded.weights.sum()
    made, size, goes_on = np.ones(len(at), np.int64), 2, at > 0
    while goes_on.any():
        at, made, amounts = at[goes_on], made[goes_on], amounts[:, goes_on]
        pairs, numbers = np.unique(made * len(is_wanted) + labels[at], return_inverse=True)
        added = [np.bincount(numbers, amount) for amount in amounts]
        levels.append(np.array([*np.divmod(pairs, len(is_wanted)), *added]))
        at, made, size = parents[at], size + numbers, size + len(pairs)
        goes_on = (at > 0) & (added[2] >= smallest)[numbers]
    node_parents, node_labels, *sums = np.concatenate(levels, axis=1)
    branches = _Branches(node_parents.astype(np.int64), node_labels.astype(np.int64), *sums)
    table = _table(result, selection, selected, folded, branches, ["function"], least)
    return _thinned(table, step)


def _table(
    result: Result,
    selection: Selection,
    selected: Selected,
    folded: Stacks,
    branches: _Branches,
    group_by: Sequence[str],
    least: float,
) -> Table:
    outer = keys.columns_of([key for key in group_by if key in keys.SAMPLE_GROUPINGS])
    inner = keys.columns_of([key for key in group_by if key in keys.CODE_KEYS])
    cut = tuple(
        CUT_STACK if c.key in ("function", "category", "file", "module") else None for c in inner
    )
    whole, names = float(folded.weights.sum()) or 1.0, [column.key for column in outer + inner]
    shown = np.flatnonzero(branches.totals[1:] >= least * whole) + 1
    shown = shown[np.argsort(branches.totals[shown], kind="stable")]
    children: dict[int, list[list[Any]]] = {}
    for parent, *node in zip(
        branches.parents[shown].tolist(),
        shown.tolist(),
        *(
            column[shown].tolist()
            for column in (branches.labels, branches.counts, branches.weights)
        ),
        branches.totals[shown].tolist(),
        strict=True,
    ):
        children.setdefault(parent, []).append(node)
    rows: list[Row] = []
    for root, group, *_ in reversed(children.get(0, []) if folded.group_values else []):
        due = [(0, node) for node in children.get(root, ())]
        while due:
            depth, (node, label, count, weight, total) = due.pop()
            values = folded.labels[label]
            cells = folded.group_values[group] + (cut if values is None else values)
            row: Row = {"depth": depth, **dict(zip(names, cells, strict=True))}
            row.update(samples=int(count), share=weight / whole, total_share=total / whole)
            if selected.derived:
                row.update(period=int(weight), total_period=int(total))
            rows.append(row)
            due += [(depth + 1, child) for child in children.get(node, ())]
    notes = sample_notes(result, selection, selected, group_by)
    if len(shown) < len(branches.totals) - 1:
        notes.insert(0, f"Branches under {least:.1%} are left out; --min-share 0 shows them.")
    has_no_stacks = all(s.card.index.summary.call_graph == "none" for s in selected.cards)
    if has_no_stacks and not (selected.derived and selected.derived.is_exact):
        notes.insert(0, "This result has no call stacks; record without --call-graph none.")
    return Table(measures_of(selected) + list(dict.fromkeys(outer + inner)), rows, notes)
