"""Turns the values of a YAML file into typed ones, and points at the line of one that won't fit."""

import difflib
import re
from collections.abc import Sequence
from typing import Any, TypeVar

import msgspec

from cardprof.common.config import YamlFile

T = TypeVar("T")

_PLAIN_TYPES = {
    "array": "a list",
    "object": "lines of `name: value`",
    "str": "text",
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "null": "nothing",
}


def typed(file: YamlFile, value: object, kind: type[T], where: Sequence[str | int] = ()) -> T:
    """Returns `value`, which lies at `where` in the file, as a `kind`."""
    try:
        return msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError as error:
        message, _, path = str(error).partition(" - at `$")
    steps = [int(index) if index else key for key, index in re.findall(r"\.(\w+)|\[(\d+)\]", path)]
    if unknown := re.search(r"unknown field `(.*)`", message):
        known = _settings_at(kind, steps)
        advice = f"choose from {', '.join(known)}"
        if near := difflib.get_close_matches(unknown[1], known, 1):
            advice += f" (did you mean {near[0]}?)"
        raise file.error([*where, *steps, unknown[1]], f"unknown setting `{unknown[1]}`; {advice}")
    place = [*where, *steps]
    name = ".".join(step for step in place if isinstance(step, str))
    if missing := re.search(r"missing required field (`.*`)", message):
        raise file.error(place, f"`{name}` needs {missing[1]}")
    message = re.sub(r"`([\w |]+)`", _in_plain_words, message)
    raise file.error(place, f"`{name}`: {message[0].lower()}{message[1:]}")


def _in_plain_words(types: re.Match[str]) -> str:
    return " or ".join(_PLAIN_TYPES.get(name, name) for name in types[1].split(" | "))


def _settings_at(kind: type, steps: list[str | int]) -> list[str]:
    """Returns the fields of the struct that these keys and indexes lead to."""
    info: Any = msgspec.inspect.type_info(kind)
    for step in steps:
        if isinstance(step, int):
            info = _member(info, msgspec.inspect.ListType).item_type
        else:
            fields = _member(info, msgspec.inspect.StructType).fields
            info = next(field.type for field in fields if field.encode_name == step)
    return [field.encode_name for field in _member(info, msgspec.inspect.StructType).fields]


def _member(info: Any, wanted: type) -> Any:
    """Returns the member of a union that is of the wanted kind, or else the type itself."""
    return next(member for member in getattr(info, "types", [info]) if isinstance(member, wanted))
