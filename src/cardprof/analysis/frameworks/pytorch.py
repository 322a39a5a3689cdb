"""Reads PyTorch's operator and nn.Module from the names in a stack."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache

import numpy as np

from cardprof.results.result import Card
from cardprof.results.trace.arrays import Array
from cardprof.results.trace.tables import Columns

Labels = tuple[Array, list[tuple[str | None]]]

# An operator is called through a C++ struct, whose name is its own, "_" and that of its overload.
_CALL = re.compile(r"at::_ops::(\w+)::(call|redispatch)\b")
_DUNDER = re.compile(r"__[a-z]+__")
_IN_PLACE = re.compile(r"\w+?[^_]_(?=_|$)")
_FROM_A_CAPITAL = re.compile(r"(?<!^_cast)_[A-Z](?!$)\w*")
_OVERLOAD_WORDS = re.compile(
    r"(_(out|out_mode|unary_out|all_out|grad_input|input|output|output_mask|int|float|dim|dims"
    r"|dim_max|dim_min|dim_values|vec|dtype|dtype_layout|device|self|other|generator|correction"
    r"|stable|values_stable|src|value|two|start|start_step|low|p|tensor_lr|memory_format|no_stats"
    r"|decimals|source|x_scalar|n_scalar))+$|(?:(?<=^sort)|(?<=^topk))_values$"
)
# These operators' own names have such a word.
_WHOLE_NAMES = re.compile(
    r"\w*(affine_grid_generator(_backward)?|_with_dims(_and_tensors)?|__powsum|_batch_dim)"
    r"|get_device|mkldnn_linear_backward_input|special_legendre_polynomial_p"
    r"|(unique|norm_except|take_along|sparse|dense)_dim(_consecutive)?"
)
_MODULE_CALL, _FORWARD = "Module._call_impl", ".forward"


def operator_of(functions: Iterable[str]) -> str | None:
    """Returns the innermost operator among a stack's functions, which come innermost first."""
    return next(filter(None, map(_operator, functions)), None)


@cache
def _operator(function: str) -> str | None:
    call = _CALL.match(function)
    return call and f"aten::{without_overload(call[1])}"


def without_overload(name: str) -> str:
    """Returns an operator's name as PyTorch's profiler gives it, such as `add_` for `add__Tensor`.

    The name does not say where its overload begins, so a rare overload stays on it.
    """
    if whole := _DUNDER.match(name) or _WHOLE_NAMES.match(name) or _IN_PLACE.match(name):
        return whole[0]
    return _OVERLOAD_WORDS.sub("", _FROM_A_CAPITAL.sub("", name))


def nn_module_of(functions: Iterable[str]) -> str | None:
    """Returns the class whose `forward` runs for the innermost nn.Module of a stack."""
    forward = None
    for function in functions:
        if function.endswith(_FORWARD):  # The outermost counts: it may call others directly.
            forward = function.removesuffix(_FORWARD).rpartition(".")[2]
        # What torch.compile puts in a module's place is a plain function, and has no class.
        elif function == _MODULE_CALL and forward and forward != "<locals>":
            return forward
    return None


def labels(read: Callable[[Iterable[str]], str | None], card: Card, table: Columns) -> Labels:
    """Returns a number for each row of a table with stacks, and what `read` finds for each."""
    card = card.whole
    parents, locations = card.index.nodes["parent"], card.index.nodes["label"]
    functions, function_of_location = card.names.functions, card.names.function_of_location

    def outwards(node: int) -> Iterator[str]:
        while node:
            yield functions[function_of_location[locations[node]]].name
            node = parents[node]

    stacks, places = np.unique(table["node"], return_inverse=True)
    numbers: dict[str | None, int] = {}
    of_stack = [numbers.setdefault(read(outwards(node)), len(numbers)) for node in stacks.tolist()]
    return np.array(of_stack, np.int64)[places], [(value,) for value in numbers]
