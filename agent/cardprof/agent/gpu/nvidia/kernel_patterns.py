"""Turns the names after `record --kernel` into the regular expression that the shim matches.

The shim has a kernel's symbol, and what C++'s library demangles it to. A user has a name as
`cardprof kernels` shows it, which may be short, or only the function's own name.
"""

import re
from collections.abc import Iterable

_ANONYMOUS = "(anonymous namespace)::"
_ANY_ANONYMOUS = r"(\(anonymous namespace\)::)?"
_WORD = re.compile(r"\**\w[\w*]*", re.ASCII)
_MOST_WORDS = 24  # Matching slows down with more.


def expression(names: Iterable[str]) -> str:
    """Returns a POSIX extended regular expression, which Python's `re` reads alike."""
    return "|".join(f"({_of_name(name.strip())})" for name in names)


def _of_name(name: str) -> str:
    name = name.replace(_ANONYMOUS, "").removeprefix("void ")
    head, bracket, rest = (*re.split(r"([<(])", name, maxsplit=1), "", "")[:3]
    own = _literal(head).replace("::", f"::{_ANY_ANONYMOUS}")
    start = f"^(void )?{_ANY_ANONYMOUS}([^<(]*::{_ANY_ANONYMOUS})*{own}"
    if not bracket:
        return start + r"($|[<(\[])"
    # A short name leaves parts of the arguments out, and numbers its lambdas differently.
    words = _WORD.findall(re.sub(r"\{lambda\d*\}|#\d+", "", rest))[:_MOST_WORDS]
    edge = "[^A-Za-z0-9_]"
    return start + "".join(
        f"({edge}|{edge}.*{edge}){_literal(word)}" + ("[uUlL]*" if word.isdigit() else "")
        for word in words
    ) + edge  # fmt: skip


def _literal(text: str) -> str:
    return re.sub(r"[.\[\\(){}+?|^$]", r"\\\g<0>", text).replace("*", ".*")
