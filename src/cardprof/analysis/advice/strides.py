"""Reads from a kernel's OpenCL C which of its first two dimensions runs along memory.

It follows sums and products of the work-item's ids through assignments into subscripts. It expands
no macros, and makes nothing of what it cannot read.
"""

import ast
import re
import warnings

_COMMENT = re.compile(r"//[^\n]*|/\*.*?(\*/|\Z)", re.S)
_CAST = re.compile(r"\(\s*(?:unsigned\s+)?(?:u?int|u?long|size_t|unsigned)\s*\)")
_NUMBER_SUFFIX = re.compile(r"(?<=\d)[uUlL]+\b")
# An assignment's right side ends at a comma or semicolon, and has at most two levels of brackets.
_USE = re.compile(
    r"\b(?P<variable>\w+)\s*=(?!=)"
    r"(?=(?P<value>(?:[^;,()]|\((?:[^;()]|\([^;()]{0,200}\)){0,200}\)){1,200})[;,])"
    r"|\b(?P<array>\w+)\s*\[(?P<index>[^\[\];]{1,200})\]"
)
_IDS = ("get_global_id", "get_local_id")
_NEAR = 4  # Elements. Neighbours that are further apart share few cache lines.

# By dimension: whether a step in it moves the value far. Others leave the value as it is.
_Steps = dict[int, bool]


def transposed_access(source: str, kernel: str) -> str | None:
    """Returns an access in which dimension 0 strides and dimension 1 does not, such as `a[i]`.

    It is None if any access is the other way round, since swapping the two would spoil that one.
    """
    known: dict[str, _Steps] = {}
    found = None
    for use in _USE.finditer(_body(_COMMENT.sub(" ", source), kernel)):
        if use["variable"]:
            known[use["variable"]] = _steps_of_text(use["value"], known)
            continue
        steps = _steps_of_text(use["index"], known)
        if (steps.get(0), steps.get(1)) == (False, True):
            return None
        if (steps.get(0), steps.get(1)) == (True, False):
            found = found or " ".join(use[0].split())
    return found


def _body(source: str, kernel: str) -> str:
    """Returns a function's text from its opening brace on, or nothing."""
    head = re.search(rf"\b{re.escape(kernel)}\s*\([^;{{]{{0,4000}}(?={{)", source)
    rest, depth = source[head.end() :] if head else "", 0
    for brace in re.finditer("[{}]", rest):
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            return rest[: brace.end()]
    return ""


def _steps_of_text(expression: str, known: dict[str, _Steps]) -> _Steps:
    """C's sums, products and calls are also Python's, whose parser therefore reads them."""
    words = _NUMBER_SUFFIX.sub("", _CAST.sub("", expression)).split()
    try:
        with warnings.catch_warnings(action="ignore"):
            return _steps(ast.parse(" ".join(words), mode="eval").body, known)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return {}


def _steps(node: ast.expr, known: dict[str, _Steps]) -> _Steps:
    match node:
        case ast.Name(name):
            return known.get(name, {})
        case ast.Call(ast.Name(name), [ast.Constant(int(dimension))]) if name in _IDS:
            return {dimension: False}
        case ast.BinOp(left, ast.Add() | ast.Sub(), right):
            first, second = _steps(left, known), _steps(right, known)
            return {d: first.get(d, False) or second.get(d, False) for d in first | second}
        case ast.BinOp(left, ast.Mult(), right):
            steps = _steps(left, known) | _steps(right, known)
            return steps if _is_small(left) or _is_small(right) else dict.fromkeys(steps, True)
    return {}


def _is_small(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and isinstance(node.value, int) and node.value <= _NEAR
