"""Reads YAML files, and points at the line of a mistake."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from cardprof.common.errors import CardprofError

MAX_BYTES = 1 << 20
MAX_NESTING = 20
_HINTS = {"'\\t'": "; indent with spaces", "'`'": "; remove any lines of ``` that came with it"}
# Text copied from a web page has no-break spaces. YAML takes one for a letter, and so would report
# an error in some other place.
_NO_BREAK_SPACE = re.compile(rb"^[ -]*+(?:[\w-]++ *+: *+)?\xc2\xa0", re.M)


class YamlFile:
    """A file of settings. In `data`, keys are in lower case, with `_` in place of `-`.

    `as_typed` has the keys that lead to a part in which keys and values stay text as they were
    typed, so that 1.10 is not 1.1. With no keys that is all, apart from the outermost keys.
    """

    def __init__(self, path: Path, as_typed: tuple[str, ...] | None = None) -> None:
        self.path, self._as_typed = path, as_typed
        try:
            with path.open("rb") as file:
                source = file.read(MAX_BYTES + 1)
        except OSError as error:
            raise CardprofError(f"cannot read {path}: {error.strerror}") from error
        if len(source) > MAX_BYTES:
            raise CardprofError(f"{path} is larger than the limit of {MAX_BYTES >> 20} MiB")
        if found := _NO_BREAK_SPACE.search(source):
            line = source.count(b"\n", 0, found.end()) + 1
            raise CardprofError(f"{path}:{line}: this has a no-break space; type a plain one")
        try:
            self._refuse_excess(source)
            self._root = yaml.compose(source, yaml.SafeLoader)
            loaded = yaml.safe_load(source)
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            hint = next((h for sign, h in _HINTS.items() if sign in str(error.problem)), "")
            raise CardprofError(f"{path}:{line}: {error.problem}{hint}") from error
        except yaml.reader.ReaderError as error:
            raise CardprofError(f"{path} is not text: {error.reason}; save it as UTF-8") from error
        except ValueError as error:
            raise CardprofError(f"{path}: {error}; put that value in quotes") from error
        except (AttributeError, LookupError) as error:
            raise CardprofError(f"{path}: a value does not fit its !!tag; remove that") from error
        if not isinstance(loaded, dict | None):
            raise self.error((), "expected settings such as `name: value`")
        self.data: dict[str, Any] = self._tidy(loaded or {}, self._root, ())

    def error(self, where: Sequence[str | int], message: str) -> CardprofError:
        """Returns an error that starts with the file's name and the line of a value.

        `where` lists the keys and indexes that lead to that value.
        """
        node, line = self._root, 0
        for step in where:
            if isinstance(node, yaml.MappingNode):
                for key, value in node.value:
                    if step in (key.value, _spelling(key.value)):
                        node, line = value, key.start_mark.line
            elif isinstance(node, yaml.SequenceNode) and isinstance(step, int):
                node = node.value[step]
                line = node.start_mark.line
        return CardprofError(f"{self.path}:{line + 1}: {message}")

    def resolve_path(self, value: str) -> Path:
        """Returns a path of the file as an absolute one. Relative ones start at its folder."""
        return Path(os.path.abspath(self.path.parent / os.path.expanduser(value)))

    def _refuse_excess(self, source: bytes) -> None:
        """Raises an error for YAML that would take too much time or memory to load."""
        depth = 0
        for event in yaml.parse(source, yaml.SafeLoader):
            if isinstance(event, yaml.CollectionStartEvent):
                depth += 1
            elif isinstance(event, yaml.CollectionEndEvent):
                depth -= 1
            place = f"{self.path}:{event.start_mark.line + 1 if event.start_mark else 1}"
            if depth > MAX_NESTING:
                raise CardprofError(f"{place}: nested deeper than {MAX_NESTING} levels")
            if isinstance(event, yaml.AliasEvent):  # A few lines of them expand to gigabytes.
                raise CardprofError(f"{place}: aliases are not supported; write the value out")

    def _tidy(self, value: Any, node: Any, keys: tuple[str, ...]) -> Any:
        """Returns the value with its keys spelt one way, and without those that were left empty.

        `keys` lead to it. A key that is given twice is an error.
        """
        if isinstance(value, list) and isinstance(node, yaml.SequenceNode):
            return [self._tidy(*pair, keys) for pair in zip(value, node.value, strict=True)]
        is_as_typed = self._as_typed is not None and keys[: len(self._as_typed)] == self._as_typed
        if is_as_typed and isinstance(node, yaml.ScalarNode):
            return node.value
        if not isinstance(value, dict) or not value:
            return value
        spelling = str if is_as_typed and keys else _spelling
        seen = set()
        for key, _ in node.value:
            place = f"{self.path}:{key.start_mark.line + 1}"
            if key.value == "<<" or spelling(key.value) in seen:
                raise CardprofError(f"{place}: `{key.value}` repeats a setting; give each once")
            seen.add(spelling(key.value))
        return {
            spelling(key.value): self._tidy(item, child, (*keys, spelling(key.value)))
            for (key, child), item in zip(node.value, value.values(), strict=False)
            if item is not None
        }


def _spelling(key: str) -> str:
    return key.lower().replace("-", "_")
