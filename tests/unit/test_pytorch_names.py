"""A launch's operator and nn.Module are read from the names in its stack."""

import re

import pytest

from cardprof.analysis.frameworks import pytorch
from support import needs


@pytest.mark.parametrize(
    ("struct", "operator"),
    [
        ("mm", "mm"),
        ("add__Tensor", "add_"),
        ("copy_", "copy_"),
        ("sum_dim_IntList", "sum"),
        ("_foreach_addcdiv__ScalarList", "_foreach_addcdiv_"),
        ("silu_backward_grad_input", "silu_backward"),
        ("__and___Tensor", "__and__"),
        ("take_along_dim_out", "take_along_dim"),
    ],
)
def test_the_innermost_operator_is_given_without_its_overload(struct, operator):
    stack = ["launch", f"at::_ops::{struct}::call(at::Tensor const&)", "at::_ops::linear::call()"]
    assert pytorch.operator_of(stack) == f"aten::{operator}"


@pytest.mark.runtimes
def test_no_operator_of_pytorchs_is_mistaken_for_another():
    listing = "lib/*/site-packages/torchgen/packaged/ATen/native/native_functions.yaml"
    text = next(needs.fetched("itt-clients").glob(listing)).read_text()
    operators = re.findall(r"^- func: (\w+)(?:\.(\w+))?\(", text, re.MULTILINE)
    exact = 0
    for name, overload in operators:
        struct = f"{name}_{overload}" if overload else name
        found = pytorch.without_overload(struct)
        assert found.startswith(name) and struct.startswith(found), struct
        exact += found == name
    assert exact > 0.94 * len(operators) > 2000


def test_the_module_is_the_one_that_was_called_and_no_function_that_it_uses():
    outer = ["Module._call_impl", "Model.forward", "Module._call_impl", "train"]
    inner = ["Fused.forward", "make.<locals>.Block.forward", "wrapper"]
    assert pytorch.nn_module_of([*inner, *outer]) == "Block"
    assert pytorch.nn_module_of(["Fused.forward", "compile.<locals>.forward", *outer]) == "Model"
    assert pytorch.nn_module_of(["hook", *outer]) == "Model"
    assert pytorch.nn_module_of(["Fused.forward", "train"]) is None
