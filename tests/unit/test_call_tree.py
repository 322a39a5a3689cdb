"""The prefix tree of stacks, and the sums over it, against plain Python."""

from collections import Counter
from itertools import takewhile

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from cardprof.results.decode import native
from cardprof.results.decode.call_tree import CallTree
from cardprof.results.index import stacks
from cardprof.results.index.stacks import Relabelling

some_stacks = st.lists(st.lists(st.integers(1, 4), min_size=1, max_size=8), min_size=1, max_size=99)


def grown(paths, threads=1):
    """Returns the nodes of a tree of these stacks, which threads add by turns, and their leaves."""
    moves, frames, latest = np.zeros(len(paths), native.MOVE), [], {}
    for n, path in enumerate(paths):
        pairs = zip(path[:-1], latest.get(n % threads, ()), strict=False)
        kept = len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))
        moves[n], latest[n % threads] = (n % threads, 0, kept, len(path) - kept), path
        frames += path[kept:]
    tree = CallTree()
    leaves = tree.add(moves, np.array(frames, np.uint32))
    return tree.take_nodes().copy(), leaves


def path_to(nodes, node):
    path = []
    while node:
        node, location = nodes[node].tolist()
        path.append(location)
    return path[::-1]


def totals(nodes, leaves, chains):
    """Returns how many stacks have each label, where location n stands for the labels chains[n]."""
    starts = np.cumsum([0, *map(len, chains)]).astype(np.uint32)
    labels = Relabelling(starts, np.concatenate(chains).astype(np.uint32))
    ones = np.ones(len(leaves), np.uint32)
    sums = stacks.sums(nodes, labels, ones, leaves, ones, ones.astype(np.uint64))
    return dict(sums[["label", "total"]].tolist())


@given(paths=some_stacks, threads=st.integers(1, 3))
def test_a_small_tree_holds_each_stack_once(paths, threads):
    nodes, leaves = grown(paths, threads)
    assert [path_to(nodes, leaf) for leaf in leaves] == paths
    prefixes = {tuple(path[: n + 1]) for path in paths for n in range(len(path))}
    assert len(nodes) == len(prefixes) + 2


def test_a_stack_stays_right_when_its_nodes_have_left_memory():
    paths = np.random.default_rng(1).integers(1, 3, (10_000, 100)).tolist()
    nodes, leaves = grown(paths + paths[:100])
    assert len(nodes) > 1 << 19
    assert [path_to(nodes, leaf) for leaf in leaves[-200:]] == paths[-100:] + paths[:100]


@given(
    paths=some_stacks,
    chains=st.lists(st.lists(st.integers(0, 5), min_size=1, max_size=3), min_size=5, max_size=5),
)
def test_a_total_counts_each_stack_once_however_often_it_has_the_label(paths, chains):
    in_each = ({label for location in path for label in chains[location]} for path in paths)
    assert totals(*grown(paths), chains) == Counter(n for labels in in_each for n in labels)


def test_totals_hold_for_stacks_that_are_thousands_deep():
    trunk = np.random.default_rng(1).integers(1, 2000, 4000).tolist()
    paths = [[*trunk[:depth], 2000] for depth in (3999, 10, 3000, 1500, 3999, 100) * 12]
    expected = Counter(location for path in paths for location in set(path))
    assert totals(*grown(paths), [[n] for n in range(2001)]) == expected
