"""Reads the values of --arg and -D."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path

from cardprof.common.errors import UsageError
from cardprof.common.trials.value_types import ValueType
from cardprof.workbench import formulas
from cardprof.workbench.formulas import Formula

_BUFFER = re.compile(r"([\w ]+?)\s*\[(.*)\]\s*(?::(.*))?", re.S)
_FILLS = {"random": (0, 2), "range": (0, 1, 2), "zeros": (0,), "local": (0,)}  # Their numbers.


@dataclass(frozen=True)
class Scalar:
    """A value, with a formula for each of its lanes or one for all."""

    type: str  # Empty if it is the runtime's to tell. It may be the name of a define.
    lanes: tuple[Formula, ...]


@dataclass(frozen=True)
class Generated:
    """A buffer that cardprof fills, or local memory."""

    type: str
    count: Formula
    fill: str  # One of `_FILLS`, or "constant".
    numbers: tuple[Formula, ...]


@dataclass(frozen=True)
class Loaded:
    """A buffer from a .npy file."""

    type: str  # What to convert it to, if anything.
    path: Path


Given = Scalar | Generated | Loaded


def assignments(flag: str, texts: Iterable[str], default: str | None = None) -> dict[str, str]:
    """Returns each value by its name. With a `default`, a bare name will do."""
    found: dict[str, str] = {}
    for text in texts:
        name, equals, value = (part.strip() for part in text.partition("="))
        if not re.fullmatch(r"[A-Za-z_]\w*", name) or not (value or default):
            raise UsageError(f"{flag} takes NAME=VALUE, not {text!r}")
        if name in found:
            raise UsageError(f"{flag} {name} is given twice; to try several values, use commas")
        if not value.isprintable() and flag == "-D":
            raise UsageError(f"-D {name} has a line break, or another control character")
        found[name] = value if equals else default or ""
    return found


def values_of(
    name: str, text: str, defines: Collection[str], known: Collection[str]
) -> list[Given]:
    """Returns the values to try for an argument. Only a scalar has more than one."""
    try:
        if text.lower().endswith(".npy"):
            kind, colon, path = text.partition(":")
            is_typed = colon and _is_type(kind, defines)
            return [
                Loaded(kind.strip(), Path(path.strip())) if is_typed else Loaded("", Path(text))
            ]
        if "[" in text:
            return [_generated(text, defines, known)]
        return list(_scalars(text, defines, known))
    except UsageError as error:
        raise UsageError(f"--arg {name}: {error}") from None


def is_scalar(text: str) -> bool:
    return "[" not in text and not text.lower().endswith(".npy")


def _is_type(word: str, defines: Collection[str]) -> bool:
    return bool(ValueType.named(word)) or word.strip() in defines


def _scalars(text: str, defines: Collection[str], known: Collection[str]) -> Iterable[Scalar]:
    kind = ""  # It holds for the values after it too.
    for value in formulas.alternatives(text) or [text]:
        first, *lanes = value.split(":")
        if lanes and _is_type(first, defines):
            kind = first.strip()
        else:
            lanes.insert(0, first)
        yield Scalar(kind, tuple(formulas.formula(lane, known) for lane in lanes))


def _generated(text: str, defines: Collection[str], known: Collection[str]) -> Generated:
    if text.count("[") > 1:
        raise UsageError("a buffer has one size, such as float[N*N]; to try several, vary -D N=...")
    if not (found := _BUFFER.fullmatch(text)):
        raise UsageError(f"{text!r} is not a buffer such as float[4096] or int[N]:zeros")
    if not _is_type(found[1], defines):
        raise UsageError(f"{found[1]} is not a type such as float, uint or double4")
    fill, *numbers = (found[3] or "random").split(":")
    if (fill := fill.strip()).lower() in _FILLS:
        fill = fill.lower()
    elif fill.isalpha() and fill not in known:
        raise UsageError(f"{fill} is not one of {', '.join(_FILLS)}, or a number")
    else:
        fill, numbers = "constant", [fill, *numbers]
    if len(numbers) not in _FILLS.get(fill, (1,)):
        raise UsageError("give random:LOW:HIGH, range:START:STEP, or just one word or number")
    parsed = tuple(formulas.formula(number, known) for number in numbers)
    return Generated(found[1], formulas.formula(found[2], known), fill, parsed)
