"""Short names for C++ functions and kernels. The names of other languages stay as they are.

A name has several *forms*, from the briefest to the full name. A function is shown by the first
form that no other function has, and answers to all of them.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from functools import lru_cache, partial

from cardprof.symbols.naming import cpp_syntax, spellings
from cardprof.symbols.naming.cpp_syntax import Group, Items, is_closure, is_group, is_word, joined

_COMFORTABLE_LENGTH = 100
_DEEPEST_GIST = 4
_BRIEF_ARGUMENTS = 16  # Template arguments of up to this many characters are shown whole.
_BUILT_IN = re.compile(
    r"void|bool|char|short|int|long|float|double|(?:un)?signed|const|volatile|true|false|nullptr"
)
# Types that say how a template is put together, and not what it does.
_PLUMBING = re.compile(
    r"array|Array|allocator|char_traits|default_delete|integer_sequence|integral_constant"
    r"|\w*OffsetCalculator"
)
_WORDS = re.compile(r"\w+")


def shortened(names: Iterable[str], others: Iterable[str] = ()) -> dict[str, str]:
    """Returns, by full name, a short name that none of the other `names` or `others` has."""
    wanted = set(names)
    # Parsing is slow, and a name can only share a form with one that has its words.
    stems: dict[str, set[frozenset[str]]] = defaultdict(set)  # By their longest word.
    for words in filter(None, (_stem(name) for name in wanted if len(forms(name)) > 1)):
        stems[max(words, key=len)].add(words)

    def is_rival(name: str) -> bool:
        words = set(_WORDS.findall(name))
        return any(stem <= words for word in words & stems.keys() for stem in stems[word])

    rivals = set(filter(is_rival, set(others))) if stems else set()
    holders = Counter(form for name in wanted | rivals for form in forms(name))
    return {name: next((f for f in forms(name) if holders[f] == 1), name) for name in wanted}


def is_form_of(typed: str, name: str) -> bool:
    """Returns whether `typed` is one of a name's forms. Most other names are not even parsed."""
    return "(" in name and all(word in name for word in _words(typed)) and typed in forms(name)


@lru_cache(1 << 14)
def forms(name: str) -> tuple[str, ...]:
    """Returns the ways to write a name, the briefest first and the full name last."""
    if "(" not in name:
        return (name,)
    found = []
    for parts in zip(*map(_levels, name.split(spellings.OR)), strict=True):
        if len(set(parts)) == len(parts):
            found.append(spellings.OR.join(parts))
    return (*dict.fromkeys(form for form in found if len(form) < len(name)), name)


@lru_cache
def _words(text: str) -> list[str]:
    return _WORDS.findall(text)


def _stem(name: str) -> frozenset[str]:
    """Returns the words that every form of the name has."""
    return frozenset.intersection(*(frozenset(_WORDS.findall(form)) for form in forms(name)))


def _levels(name: str) -> list[str]:
    """Returns one function's name at each level of detail."""
    if not (signature := cpp_syntax.parse(name)):
        return [name] * 5
    for depth in range(_DEEPEST_GIST, -1, -1):
        brief = _written(signature.name, partial(_gist, depth=depth, with_values=False))
        if len(brief) <= _COMFORTABLE_LENGTH:
            break
    with_values = _written(signature.name, partial(_gist, depth=_DEEPEST_GIST, with_values=True))
    with_arguments = _written(signature.name, _unscoped)
    parameters = _unscoped(signature.parameters) + signature.qualifiers
    levels = (brief, with_values, brief + parameters, with_arguments, with_arguments + parameters)
    return [signature.prefix + level + signature.suffix for level in levels]


def _written(name: Items, write_arguments: Callable[[Group], str]) -> str:
    text = ""
    for item in name:
        if isinstance(item, Group) and item.bracket == "<":
            arguments = write_arguments(item)
            text += " " + arguments if arguments and text.endswith("<") else arguments
        elif item != " " or not text.endswith("<"):
            text += str(item)
    return text


def _unscoped(group: Group) -> str:
    """Returns a list of arguments with each name out of its scope. A lambda keeps its function."""
    kept: Items = []
    for item, following in zip(group.items, [*group.items[1:], ""], strict=False):
        if item == "::" and not is_closure(following):
            while kept and (is_group(kept[-1], "<") or is_closure(kept[-1]) or kept[-1] == "::"):
                kept.pop()
            if kept and is_word(kept[-1]):
                kept.pop()
        else:
            kept.append(item)
    text = "".join(_unscoped(item) if isinstance(item, Group) else item for item in kept)
    return str(Group(group.bracket, [text.rstrip()]))


def _gist(group: Group, depth: int, with_values: bool) -> str:
    """Returns the template arguments that say what a function does, such as a functor's name."""
    if not depth:
        return ""
    if depth == _DEEPEST_GIST and len(whole := _unscoped(group)) <= _BRIEF_ARGUMENTS:
        return whole
    shown = []
    for argument in cpp_syntax.split(group.items, ", "):
        places = [
            n
            for n, item in enumerate(argument)
            if is_word(item) and not is_closure(item) and not _BUILT_IN.fullmatch(str(item))
        ]
        if not places:
            if with_values:
                shown.append(joined([item for item in argument if isinstance(item, str)]).strip())
            continue
        word, *rest = argument[places[-1] :]
        if not _PLUMBING.fullmatch(str(word)):
            inner = [item for item in rest[:1] if isinstance(item, Group) and item.bracket == "<"]
            text = str(word) + "".join(_gist(item, depth - 1, with_values) for item in inner)
            if with_values:
                text += "".join(f"::{item}" for item in rest if is_closure(item))
            shown.append(text)
    listed = ", ".join(filter(None, shown if with_values else dict.fromkeys(shown)))
    return f"<{listed}>" if listed else ""
