"""Arithmetic over event counts. Python's parser reads it, and nothing ever runs it as code."""

import ast
import math
import operator
import re
import warnings
from collections.abc import Callable, Mapping

from cardprof.common.errors import CardprofError

MAX_CHARACTERS = 500
MAX_NESTING = 50

_OPERATORS: dict[type, Callable[[float, float], float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
}
_FUNCTIONS = {"min": min, "max": max}
_GRAMMAR = "use numbers, names of events, + - * /, brackets, min(a, b) and max(a, b)"

_Part = Callable[[Mapping[str, float]], float]


class Formula:
    """A checked formula. `names` has the events that it uses."""

    def __init__(self, source: str) -> None:
        self.names: list[str] = []
        source = " ".join(source.lower().split())
        if len(source) > MAX_CHARACTERS:
            raise CardprofError(f"a formula is longer than the limit of {MAX_CHARACTERS}")
        if odd := re.search(r"[^a-z0-9_.,+*/() -]", source):
            raise CardprofError(f"a formula cannot hold {odd[0]!r}; {_GRAMMAR}")
        try:
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse(source, mode="eval")
        except (SyntaxError, MemoryError, RecursionError):
            raise CardprofError(f"cannot read the formula {source!r}; {_GRAMMAR}") from None
        self._whole = self._part(tree.body, 0)

    def value(self, counts: Mapping[str, float]) -> float | None:
        """Returns the value for these counts, or None if it divides by 0 or overflows."""
        try:
            value = self._whole(counts)
        except ZeroDivisionError:
            return None
        return value if math.isfinite(value) else None

    def _part(self, node: ast.expr, depth: int) -> _Part:
        if depth > MAX_NESTING:
            raise CardprofError(f"a formula is nested deeper than the limit of {MAX_NESTING}")
        match node:
            case ast.Constant(value=int() | float() as written):
                number = float(str(written))
                return lambda _: number
            case ast.Name(id=name):
                if name not in self.names:
                    self.names.append(name)
                return lambda counts: counts[name]
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                negated = self._part(operand, depth + 1)
                return lambda counts: -negated(counts)
            case ast.BinOp(op=sign) if type(sign) in _OPERATORS:
                left, right = (self._part(side, depth + 1) for side in (node.left, node.right))
                return lambda counts: _OPERATORS[type(sign)](left(counts), right(counts))
            case ast.Call(func=ast.Name(id="min" | "max" as name), args=[_, _, *_], keywords=[]):
                parts = [self._part(argument, depth + 1) for argument in node.args]
                return lambda counts: _FUNCTIONS[name](part(counts) for part in parts)
        raise CardprofError(f"a formula cannot hold {ast.unparse(node)!r}; {_GRAMMAR}")
