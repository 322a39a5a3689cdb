"""Reads lists and formulas, such as `N/TILE x 4, 64x64`."""

import ast
import math
import operator
import re
from collections.abc import Callable, Collection
from functools import cache
from typing import Any

from cardprof.common.errors import UsageError

Number = int | float
LookUp = Callable[[str], Number]

_LONGEST = 400
_LARGEST_SHIFT = 63
_TOKEN = r"&&|\|\||//|<<|>>|[<>=!]=|[-+*/%<>!()]"
_DECIMAL = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_IN_PYTHON = {"&&": "and", "||": "or", "!": "not", "//": "/"}
_SEPARATORS = "xX\N{MULTIPLICATION SIGN}"


def _divide(left: Number, right: Number) -> Number:
    """As in C, whole numbers give a whole number."""
    if isinstance(left, float) or isinstance(right, float):
        return left / right
    return abs(left) // abs(right) * (1 if (left < 0) == (right < 0) else -1)


_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: _divide,
    ast.Mod: lambda left, right: left - _divide(left, right) * right,
    ast.LShift: lambda left, right: left << min(right, _LARGEST_SHIFT + 1),
    ast.RShift: operator.rshift,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Not: operator.not_,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_OTHER_NODES = (ast.BinOp, ast.UnaryOp, ast.Compare, ast.BoolOp, ast.And, ast.Or, ast.Constant)


def alternatives(text: str, brackets: str = "()[]") -> list[str]:
    """Returns the values of a list with commas, each once. Commas within brackets do not count."""
    values, depth = [""], 0
    for letter in text:
        depth += (letter in brackets[::2]) - (letter in brackets[1::2])
        if letter == "," and depth <= 0:
            values.append("")
        else:
            values[-1] += letter
    return list(dict.fromkeys(filter(None, map(str.strip, values))))


class Formula:
    """Arithmetic as in C, on numbers and on the names that are `known`."""

    def __init__(self, tree: ast.expr, names: list[str]) -> None:
        self._tree, self.names = tree, names

    def value(self, look_up: LookUp) -> Number:
        """Raises ArithmeticError if it has none."""
        try:
            value: Number = self._value(self._tree, look_up)
            return value
        except (TypeError, ValueError):
            raise ArithmeticError("a shift needs whole numbers that are not negative") from None
        except RecursionError:
            raise UsageError("a formula is nested too deeply; give it fewer terms") from None

    def _value(self, node: ast.expr, look_up: LookUp) -> Any:
        def of(*nodes: ast.expr) -> list[Any]:
            return [self._value(each, look_up) for each in nodes]

        match node:
            case ast.Name(name):
                return look_up(self.names[int(name[1:])])
            case ast.BinOp(left, sign, right):
                return _OPERATORS[type(sign)](*of(left, right))
            case ast.UnaryOp(sign, operand):
                return _OPERATORS[type(sign)](*of(operand)) + 0
            case ast.BoolOp(sign, operands):
                truths = (self._value(each, look_up) for each in operands)
                return int(all(truths) if isinstance(sign, ast.And) else any(truths))
            case ast.Compare(left, signs, others):
                sides = of(left, *others)
                return int(all(_OPERATORS[type(s)](*sides[n : n + 2]) for n, s in enumerate(signs)))
        assert isinstance(node, ast.Constant)
        return node.value


def formula(text: str, known: Collection[str]) -> Formula:
    """Returns one formula, or raises UsageError."""
    return _formulas(text, frozenset(known), has_dimensions=False)[0]


def dimensions(text: str, known: Collection[str]) -> list[Formula]:
    """Returns the formulas that an x stands between. Names may have an x in them too."""
    if len(found := _formulas(text, frozenset(known), has_dimensions=True)) > 3:
        raise UsageError(f"{text} has more than three dimensions")
    return found


@cache
def _formulas(text: str, known: frozenset[str], has_dimensions: bool) -> list[Formula]:
    if len(text) > _LONGEST:
        raise UsageError(f"a formula may have at most {_LONGEST} characters")
    ending = rf"(?![^\W{_SEPARATORS}])" if has_dimensions else r"\b"
    number = (
        rf"({_DECIMAL})[fFuUlL]*" if has_dimensions else rf"(0[xX][\da-fA-F]+|{_DECIMAL})[fFuUlL]*"
    )
    by_length = sorted(map(re.escape, known), key=len, reverse=True)
    token = re.compile(rf"{number}{ending}|({'|'.join([*by_length, '(?!)'])}){ending}|({_TOKEN})")
    parts: list[list[str]] = [[]]
    names: list[str] = []
    rest, follows_operand = text.strip(), False
    while rest:
        if has_dimensions and follows_operand and rest[0] in _SEPARATORS:
            parts.append([])
            rest, follows_operand = rest[1:].lstrip(), False
            continue
        if not (found := token.match(rest)):
            raise _unreadable(text, rest, known)
        digits, name, sign = found.groups()
        if name:
            names.append(name)
        word = f"n{len(names) - 1}" if name else _IN_PYTHON.get(sign, sign) or _literal(digits)
        parts[-1].append(word)
        rest, follows_operand = rest[found.end() :].lstrip(), sign in (None, ")")
    return [Formula(_parsed(" ".join(words), text), names) for words in parts]


def _literal(digits: str) -> str:
    if digits.isdecimal() or digits[:2].lower() == "0x":
        return str(int(digits, 10 if digits.isdecimal() else 16))
    return repr(value) if math.isfinite(value := float(digits)) else "1e999"


def _parsed(python: str, text: str) -> ast.expr:
    try:
        tree = ast.parse(python, mode="eval").body
    except (SyntaxError, RecursionError, MemoryError):
        tree = ast.Tuple([])
    allowed = (*_OPERATORS, *_OTHER_NODES, ast.Name, ast.Load)
    if not all(isinstance(node, allowed) for node in ast.walk(tree)):
        raise UsageError(f"{text!r} is not a number, or a formula such as (N+15)/16")
    return tree


def _unreadable(text: str, rest: str, known: Collection[str]) -> UsageError:
    if not (name := re.match(r"[^\W\d]\w*", rest)):
        return UsageError(f"{text!r} is not a number or a formula, from {rest!r} on")
    advice = f"it may use {', '.join(sorted(known))}" if known else "give it with -D"
    return UsageError(f"{text!r} has the unknown name {name[0]}; {advice}")
