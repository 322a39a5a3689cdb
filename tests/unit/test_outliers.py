"""A launch is an outlier only among launches like it."""

import numpy as np

from cardprof.results.outliers import slow_commands
from cardprof.results.trace.tables import Lists, joined


def slow(*clusters):
    """Returns the outliers' stacks, for clusters given as a count, a duration and a stack."""
    counts, durations, stacks = zip(*clusters, strict=True)
    ends = np.repeat(durations, counts) * np.random.default_rng(0).uniform(1, 1.1, sum(counts))
    table = joined(
        "commands", [{"start": 0 * ends, "end": ends, "stack": np.repeat(stacks, counts)}]
    )
    return table["stack"][slow_commands(table, Lists())].tolist()


def test_a_few_slow_launches_are_outliers():
    assert slow((100, 1000, 1), (3, 9000, 1)) == [1, 1, 1]


def test_a_cluster_is_no_outlier_but_a_launch_beyond_it_is():
    assert slow((100, 1000, 1), (12, 9000, 1)) == []
    assert slow((100, 1000, 1), (12, 9000, 1), (1, 90_000, 1)) == [1]


def test_launches_from_another_stack_are_compared_with_each_other():
    assert slow((100, 1000, 1), (3, 9000, 2)) == []


def test_a_launch_that_is_alone_with_its_stack_is_compared_with_all():
    assert slow((100, 1000, 1), (1, 9000, 2), (1, 1000, 3)) == [2]
