"""The reader of kernels' subscripts says only what it is sure of."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cardprof.analysis.advice.strides import transposed_access

IDS = "int x = get_global_id(0), y = (int)get_global_id(1);"


def verdict(body):
    other = "kernel void other(global float *a) { a[get_global_id(0)] = 0; }"
    return transposed_access(f"kernel void k(global float *a, int n) {{ {body} }} {other}", "k")


@pytest.mark.parametrize(
    ("body", "access"),
    [
        (f"{IDS} if (x < n) {{ a[n * (x + 1) + y] -= a[n * x] * a[y]; }}", "a[n * (x + 1) + y]"),
        (f"{IDS} int i = x * 1024u + 2 * y; a[i - 1] = 0;", "a[i - 1]"),
        (f"{IDS} a[y * n + x] = 0;", None),
        (f"{IDS} a[x * n + y] = a[y * n + x];", None),
        (f"{IDS} a[x * n] = 0;", None),
        (f"{IDS} x = order(x); a[x * n + y] = 0;", None),
        (f"{IDS} /* a[x * n + y] */ // a[x * n + y]\n", None),
    ],
)
def test_only_a_kernel_that_a_swap_would_repair_is_named(body, access):
    assert verdict(body) == access


TERMS = st.lists(st.sampled_from(["x", "y", "n", "3", "x * n", "n * y", "(x + 1) * n"]), min_size=1)


@given(TERMS)
def test_a_verdict_agrees_with_the_indexes_themselves(terms):
    index = " + ".join(terms[:8])
    origin, along_x, along_y = (
        eval(index, {"x": x, "y": y, "n": 1000}) for x, y in ((0, 0), (1, 0), (0, 1))
    )
    is_transposed = along_x - origin >= 1000 > along_y - origin > 0
    assert bool(verdict(f"{IDS} a[{index}] = 0;")) == is_transposed


@given(st.text(alphabet="xy01 =*+-()[];,/{}\\\"'\0\né"))
def test_any_text_gets_a_verdict_and_no_error(text):
    found = verdict(f"{IDS} {text}")
    assert found is None or found in " ".join(text.split())
