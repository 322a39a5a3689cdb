"""The kinds of option that a request's fields can be.

Each function here returns a dataclass field, which carries its default, its help and how to read
it. An option is read in the same way whether it comes as text from the command line, or as a value
from Python or JSON, so all three accept the same values and give the same errors.
"""

import dataclasses
import math
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cardprof.analysis.select.keys import KEYS
from cardprof.common.errors import UsageError


@dataclass(frozen=True)
class Option:
    """A setting of a request, as a flag, a keyword or a key of the viewer's question."""

    help: str
    # Returns the field's value for what a user gave, or raises ValueError with the reason.
    read: Callable[[Any], Any]
    metavar: str = ""  # What --help calls the value. A switch has none.
    default: Any = None
    choices: Sequence[str] = ()
    repeats: bool = False  # The flag may be given several times, and the keyword takes a list.
    is_operand: bool = False  # It follows the result on the command line, without a flag.
    is_file: bool = False  # It names a file to read, which the viewer's page may not do.
    is_internal: bool = False  # It is for the viewer and cardprof itself: no flag, no keyword.

    def value_of(self, name: str, given: Any) -> Any:
        """Returns the field's value, or raises UsageError."""
        try:
            if not self.repeats:
                return self.read(given)
            is_several = isinstance(given, Sequence) and not isinstance(given, str)
            return tuple(map(self.read, given if is_several else [given]))
        except ValueError as error:
            spelt = self.metavar if self.is_operand else spelt_flag(name)
            raise UsageError(f"Invalid value for '{spelt}': {error}") from None

    def field(self) -> Any:
        """Returns the dataclass field that carries this option."""
        return dataclasses.field(default=self.default, metadata={Option: self})


def spelt_flag(name: str) -> str:
    """Returns the flag for an option's name: --group-by for group_by."""
    return "--" + name.replace("_", "-")


def options_of(request: type) -> dict[str, Option]:
    """Returns the options of a request's class, by the names of their fields."""
    return {f.name: f.metadata[Option] for f in dataclasses.fields(request) if Option in f.metadata}


def read_text(given: Any) -> str:
    """Returns a string, a path or a number as text. Anything else raises ValueError."""
    if isinstance(given, os.PathLike):
        given = os.fspath(given)
    if isinstance(given, bool) or (
        not isinstance(given, str | int | float) and not hasattr(given, "__index__")
    ):
        raise ValueError(f"{given!r} is neither text nor a number")
    if "\0" in str(given):
        raise ValueError("it cannot hold a null character")
    return str(given)


def switch(help: str, default: bool = False, **more: Any) -> Any:
    def read(given: Any) -> bool:
        if given not in (True, False):
            raise ValueError(f"{given!r} is neither true nor false")
        return bool(given)

    return Option(help, read, default=default, **more).field()


def text(metavar: str, help: str, **more: Any) -> Any:
    return Option(help, read_text, metavar, **more).field()


def texts(metavar: str, help: str) -> Any:
    return Option(help, read_text, metavar, default=(), repeats=True).field()


def parsed(metavar: str, parse: Callable[[str], Any], help: str, **more: Any) -> Any:
    """Returns a field for text that `parse` turns into a value, or refuses with ValueError."""
    return Option(help, lambda given: parse(read_text(given)), metavar, **more).field()


def file(help: str, must_exist: bool = False) -> Any:
    def parse(given: str) -> Path:
        if must_exist and (os.path.isdir(given) or not os.path.exists(given)):
            raise ValueError(f"the file {given!r} does not exist")
        return Path(given)

    return parsed("FILE", parse, help, is_file=True)


def choice(choices: Sequence[str], default: str, help: str) -> Any:
    def parse(given: str) -> str:
        if given.lower() not in choices:
            raise ValueError(f"{given!r} is not one of {', '.join(choices)}")
        return given.lower()

    return parsed(f"[{'|'.join(choices)}]", parse, help, default=default, choices=choices)


def number(
    metavar: str, kind: type[float], least: float, most: float, help: str, **more: Any
) -> Any:
    """Returns a field for an int or a float from `least` to `most`."""

    def parse(given: str) -> float:
        with suppress(ValueError):
            if least <= (value := kind(given)) <= most:
                return value
        noun = "a whole number" if kind is int else "a number"
        bounds = f"of at least {least:g}" if most == math.inf else f"from {least:g} to {most:g}"
        raise ValueError(f"{given!r} is not {noun} {bounds}")

    return parsed(metavar, parse, help, **more)


def percentage(help: str) -> Any:
    """Returns a field for a number of percent, with or without its sign."""

    def parse(given: str) -> float:
        with suppress(ValueError):
            if 0 <= (value := float(given.strip().removesuffix("%"))) < math.inf:
                return value
        raise ValueError(f"{given!r} is not a percentage, such as 5")

    return parsed("PERCENT", parse, help)


def keys(
    known: Sequence[str] = KEYS, default: tuple[str, ...] = ("function",), help: str = ""
) -> Any:
    """Returns the field for --group-by, which takes a list of keys or one text with commas."""

    def read(given: Any) -> tuple[str, ...]:
        listed = ",".join(map(read_text, given if isinstance(given, list | tuple) else [given]))
        chosen = [key.strip().lower() for key in listed.split(",")]
        if unknown := [key for key in chosen if key not in known]:
            raise ValueError(f"{unknown[0]!r} is not one of {', '.join(known)}")
        return tuple(dict.fromkeys(chosen))

    listed = f"Group the rows by any of these keys: {', '.join(known)}."
    help = f"{listed} {help or f'The default is {default[0]}.'}"
    return Option(help, read, "KEY,KEY...", default, known).field()
