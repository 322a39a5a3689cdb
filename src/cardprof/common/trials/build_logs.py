"""Finds what a user needs in a compiler's log."""

import re

_LONGEST = 300
# Runtimes compile a copy of the source, which they call by a name of their own.
_COPY = re.compile(r"(?<!\S)(?:\S*/tempfile[-_][\w-]+\.cl|<\w+>|input\.cl|\d+)(?=:\d+:\d+)")
_ERROR = re.compile(r"\berror\b ?(?:#[\w-]+)?:|\bfatal\b", re.IGNORECASE)


def first_error(log: str, source_name: str) -> str:
    """Returns the log's first error as one line, which says how many others there are."""
    lines = [" ".join(line.split()) for line in log.splitlines() if line.strip()]
    errors = list(filter(_ERROR.search, lines))
    first = _COPY.sub(lambda _: source_name, (errors or lines or ["the compiler gave no log"])[0])
    if len(first) > _LONGEST:
        first = first[:_LONGEST] + "..."
    return first + (f" (and {len(errors) - 1} more)" if len(errors) > 1 else "")


def is_redefined(log: str, macro: str) -> bool:
    """Returns whether the source gave the macro another value, which then holds."""
    name = re.escape(macro)
    return bool(re.search(rf"'{name}' macro redefined|redefinition of macro \"{name}\"", log))
