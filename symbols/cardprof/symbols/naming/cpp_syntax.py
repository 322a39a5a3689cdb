"""Parses a demangled C++ function's name, as far as shortening it needs."""

import re
from typing import NamedTuple

_CLOSERS = {"<": ">", "(": ")", "[": "]", "{": "}"}
_DEEPEST = 60
_OPERATOR = (
    r"operator(?:\(\)|\[\]| (?:new|delete)(?:\[\])?(?!\w)|\"\" ?\w+"
    r"|<=>|->\*?|<<=?|>>=?|&&|\|\||\+\+|--|[-+*/%^&|!=<>]=?|[~,])"
)
_TOKEN = re.compile(rf"{_OPERATOR}|'\w+'|~?[\w$]+|::|->| (?:<[<=]?|>=) |, |.", re.S)
# These tell a reader nothing, and their brackets are not those of a type.
_NOISE = re.compile(r"\(anonymous namespace\)::|\[abi:\w+\]")
_QUALIFIERS = r"(?: (?:const|volatile|restrict|&&?))"
_INNER_QUALIFIERS = re.compile(rf"(?<=\)){_QUALIFIERS}+(?=::)")
_GNU_LAMBDA = re.compile(r"\{lambda\(.*\)#(\d+)\}", re.S)
# A clone's mark, an OpenMP region or a symbol's version may follow the qualifiers.
_TAIL = re.compile(rf"({_QUALIFIERS}*)((?:[.@]| [(\[]).*)?", re.S)
_THUNK = re.compile(r"(?:non-virtual|virtual|covariant return) thunk to ")
_CLOSURE = re.compile(r"\{lambda#?\d*\}|\$_\d+|'unnamed\d*'")
_WORD = re.compile(r"~?[A-Za-z_$][\w$]*")


class Group(NamedTuple):
    """What stands between two brackets."""

    bracket: str  # The opening one.
    items: "Items"

    def __str__(self) -> str:
        return self.bracket + joined(self.items) + _CLOSERS[self.bracket]


Items = list[str | Group]


class Signature(NamedTuple):
    """A function's name, without its return type."""

    prefix: str  # Such as `virtual thunk to `.
    name: Items  # With its scopes and template arguments.
    parameters: Group
    qualifiers: str
    suffix: str


def joined(items: Items) -> str:
    return "".join(map(str, items))


def is_group(item: str | Group, bracket: str) -> bool:
    return isinstance(item, Group) and item.bracket == bracket


def is_word(item: str | Group) -> bool:
    return isinstance(item, str) and bool(_WORD.fullmatch(item))


def is_closure(item: str | Group) -> bool:
    """Returns whether it stands for a lambda, or for another type without a name."""
    return isinstance(item, str) and bool(_CLOSURE.fullmatch(item))


def split(items: Items, separator: str) -> list[Items]:
    parts: list[Items] = [[]]
    for item in items:
        if item == separator:
            parts.append([])
        else:
            parts[-1].append(item)
    return parts


def parse(name: str) -> Signature | None:
    """Returns the parts of a C++ function's name, or None for any other name."""
    prefix = thunk[0] if (thunk := _THUNK.match(name)) else ""
    items = _nested(_INNER_QUALIFIERS.sub("", _NOISE.sub("", name[len(prefix) :])))
    calls = [n for n in range(1, len(items)) if is_group(items[n], "(") and items[n - 1] != " "]
    if not calls or not (tail := _TAIL.fullmatch(joined(items[calls[-1] + 1 :]))):
        return None
    head, parameters = items[: calls[-1]], items[calls[-1]]
    assert isinstance(parameters, Group)
    # What follows a bare `operator` is the type that it converts to, which may have spaces.
    scoped = head[: head.index("operator")] if "operator" in head else head
    if any(item in (".", "/", ":") for item in scoped):  # It is Java, Go or JavaScript.
        return None
    start = max((n + 1 for n, item in enumerate(scoped[:-2]) if item == " "), default=0)
    if scoped[-2:-1] == [" "] and not is_group(scoped[-1], "<"):
        start = len(scoped) - 1
    function = _simplified(head[start:])
    if not isinstance(function[0], str) or function[0] == " ":
        return None
    parameters = Group("(", _simplified(parameters.items))
    return Signature(prefix, function, parameters, tail[1], tail[2] or "")


def _nested(text: str) -> Items:
    """Returns the tokens, grouped by their brackets. There are none if those do not pair up."""
    open_groups = [Group("{", [])]
    for token in _TOKEN.findall(text):
        innermost = open_groups[-1]
        if token in _CLOSERS:
            innermost.items.append(group := Group(token, []))
            open_groups.append(group)
            if len(open_groups) > _DEEPEST:
                return []
        elif token == _CLOSERS[innermost.bracket] and len(open_groups) > 1:
            open_groups.pop()
        elif token in (")", "]", "}") or (token == ">" and len(open_groups) == 1):
            return []
        else:
            innermost.items.append(token)
    return open_groups[0].items if len(open_groups) == 1 else []


def _simplified(items: Items) -> Items:
    """Returns the items with one word for a lambda, and without the parameters of scopes."""
    kept: Items = []
    for item, following in zip(items, [*items[1:], ""], strict=False):
        if isinstance(item, str):
            if item.startswith("'lambda"):
                kept.append("{" + item.strip("'") + "}")
            elif item == "operator()" and len(kept) > 1 and is_closure(kept[-2]):
                kept.pop()  # The `::`. A lambda has no other function worth a name.
            else:
                kept.append(item)
        elif item.bracket == "{" and (lambda_ := _GNU_LAMBDA.fullmatch(str(item))):
            kept.append(f"{{lambda#{lambda_[1]}}}")
        elif item.bracket != "(" or not (kept and (following == "::" or is_closure(kept[-1]))):
            kept.append(Group(item.bracket, _simplified(item.items)))
    return kept
