"""Makes text fit to show: names from a profiled program, and counts."""

import re

# C0 and C1 controls, line separators, direction overrides and lone surrogates.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def text(data: bytes) -> str:
    """Returns a name or a path as a string. Bytes that are not UTF-8 become escapes."""
    return data.decode(errors="backslashreplace")


def printable(value: str) -> str:
    """Escapes whatever a terminal would act on instead of showing."""
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), value)


def counted(number: int, noun: str) -> str:
    """Returns a phrase such as "1 sample" or "1,200 samples"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def spelt_bytes(size: int) -> str:
    """Returns a size in decimal units, such as `1.50 GB`."""
    for unit, power in (("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if size >= power:
            return f"{size / power:,.2f} {unit}"
    return f"{size} B"
