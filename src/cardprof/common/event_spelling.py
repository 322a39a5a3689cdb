"""Reads lists of events as perf spells them. Only a card knows what the names mean."""

import re
from dataclasses import dataclass, field, replace

from cardprof.common.errors import CardprofError

MAX_CHARACTERS = 8192
MAX_EVENTS = 128

_MODIFIERS = "[ukhpPGHID]+"
_EVENT = re.compile(r"([A-Za-z0-9_][\w.:=-]*)(?:\s*/([^/{}]*)/\s*:?(\w*))?", re.ASCII)
_TRAILING_MODIFIERS = re.compile(rf"(.+):({_MODIFIERS})")
_GROUP_END = re.compile(r"\}(?::(\w*))?")
_TERM = re.compile(r"([\w.-]+)(?:\s*=\s*('?)([\w.:=-]+)\2)?", re.ASCII)
_EXAMPLES = "events look like cycles:u, r01c2, cpu/event=0xc2,period=10007/ or {cycles,branches}"


@dataclass(frozen=True)
class Spelled:
    """One event as the user wrote it, such as `cpu/event=0xc2/u`."""

    name: str  # Of an event, or of a PMU.
    terms: dict[str, str | None] = field(default_factory=dict)
    modifiers: str = ""


def parse(text: str) -> list[list[Spelled]]:
    """Returns the groups in a list of events. An event on its own is a group of one."""
    if len(text) > MAX_CHARACTERS:
        raise CardprofError(
            f"a list of events is longer than the limit of {MAX_CHARACTERS} characters"
        )
    groups: list[list[Spelled]] = []
    rest, in_group = text.strip(), False
    while True:
        if not in_group:
            groups.append([])
            in_group, rest = rest.startswith("{"), rest.removeprefix("{").lstrip()
        if not (event := _EVENT.match(rest)):
            raise _unreadable(text, rest)
        groups[-1].append(_spelled(*event.groups()))
        rest = rest[event.end() :].lstrip()
        if in_group and (end := _GROUP_END.match(rest)):
            shared = _checked(end[1] or "")
            groups[-1] = [replace(e, modifiers=e.modifiers + shared) for e in groups[-1]]
            in_group, rest = False, rest[end.end() :].lstrip()
        if rest in ("", ",") and not in_group:
            return groups
        if not rest.startswith(","):
            raise _unreadable(text, rest)
        rest = rest[1:].lstrip()


def number(term: str, value: str | None) -> int:
    """Returns a term's value as a number. A term without a value is a flag, and gives 1."""
    try:
        parsed = 1 if value is None else int(value, 16 if value[:2].lower() == "0x" else 10)
    except ValueError:
        parsed = -1
    if not 0 <= parsed < 1 << 64:
        raise CardprofError(f"{term}={value} needs a whole number of at most 64 bits")
    return parsed


def _spelled(name: str, listed: str | None, modifiers: str | None) -> Spelled:
    modifiers = _checked(modifiers or "")
    if split := _TRAILING_MODIFIERS.fullmatch(name):
        name, modifiers = split[1], split[2] + modifiers
    terms: dict[str, str | None] = {}
    for written in filter(None, map(str.strip, (listed or "").split(","))):
        if not (term := _TERM.fullmatch(written)):
            raise CardprofError(f"{written!r} in {name}/.../ is not TERM or TERM=VALUE")
        if term[1].lower() in terms:
            raise CardprofError(f"{name}/.../ has {term[1]} twice; give it once")
        terms[term[1].lower()] = term[3]
    return Spelled(name, terms, modifiers)


def _checked(modifiers: str) -> str:
    if modifiers and not re.fullmatch(_MODIFIERS, modifiers):
        raise unknown_modifiers(modifiers)
    return modifiers


def unknown_modifiers(modifiers: str) -> CardprofError:
    return CardprofError(
        f":{modifiers} is not a modifier; use u (user), k (Linux), h, G, H, I, D, or p, pp, ppp "
        "or P (precise)"
    )


def _unreadable(text: str, rest: str) -> CardprofError:
    place = f"at {rest[:20]!r}" if rest else "at its end"
    return CardprofError(f"cannot read the event list {text[:80]!r} {place}; {_EXAMPLES}")
