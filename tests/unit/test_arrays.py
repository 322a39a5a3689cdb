"""The quick sorts give numpy's answer, whichever way the numbers lead them."""

import numpy as np
import pytest

from cardprof.results.trace.arrays import in_order, stable_order


@pytest.mark.parametrize("kind", [np.int32, np.uint32, np.int64])
@pytest.mark.parametrize("spread", [1, 65535, 65536, 1 << 30])
@pytest.mark.parametrize("runs", [1, 3, 2000])
def test_the_order_is_that_of_a_stable_sort(kind, spread, runs):
    least = max(np.iinfo(kind).min, -(1 << 40))
    choices = least + np.append([0, spread], np.random.default_rng(1).integers(0, spread, 50))
    drawn = np.random.default_rng(2).choice(choices, (runs, 2000 // runs))
    numbers = np.sort(drawn).ravel().astype(kind)
    assert stable_order(numbers).tolist() == np.argsort(numbers, kind="stable").tolist()
    assert in_order(numbers).tolist() == sorted(numbers.tolist())
