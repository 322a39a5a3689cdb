"""Checks what users say about a store: its URL, and labels."""

import importlib.util
import os
import re
from collections.abc import Iterable

from cardprof.common.errors import CardprofError

S3 = "s3://"
DEFAULT_WINDOW_S, SHORTEST_WINDOW_S, LONGEST_WINDOW_S = 60.0, 0.1, 3600.0
_MOST_LABELS, _LONGEST_LABEL = 64, 1024


def check_installed() -> None:
    if not all(map(importlib.util.find_spec, ("pyarrow", "duckdb"))):
        raise CardprofError("a store needs pyarrow and DuckDB: pip install 'cardprof[store]'")


def checked_url(url: str) -> str:
    """Returns s3://BUCKET/PREFIX, or else a folder's absolute path."""
    scheme, rest = re.fullmatch(r"(?:(\w+)://)?(.*)", url.strip(), re.S).groups("")  # type: ignore[union-attr]
    if scheme.lower() in ("", "file") and rest and "\0" not in rest:
        return os.path.abspath(os.path.expanduser(rest))
    if scheme.lower() != "s3":
        raise CardprofError("a store is a folder, or s3://BUCKET/PREFIX")
    if "@" in rest or "?" in rest:  # It is not repeated, since it may hold a secret.
        raise CardprofError(
            "a store's URL has no credentials or options; set AWS_ACCESS_KEY_ID, "
            "AWS_SECRET_ACCESS_KEY and AWS_ENDPOINT_URL"
        )
    if not (steps := [step for step in rest.split("/") if step]):
        raise CardprofError("give the bucket, as in s3://BUCKET/PREFIX")
    return S3 + "/".join(steps)


def is_store(url: str) -> bool:
    """Returns whether something that the user gave in place of a result is a store."""
    return "://" in url or all(os.path.isdir(f"{url}/{name}") for name in ("sessions", "frames"))


def parsed_labels(pairs: Iterable[str]) -> list[tuple[str, str]]:
    """Returns the key and the value of each KEY=VALUE."""
    labels = []
    for pair in pairs:
        key, sign, value = os.fsencode(pair).decode(errors="backslashreplace").partition("=")
        if not (sign and key.strip()):
            raise CardprofError(f"--label takes KEY=VALUE, not {pair[:100]!r}")
        labels.append((key.strip(), value.strip()))
    return labels


def checked_labels(labels: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Returns the labels that a session's windows get."""
    found: dict[str, str] = {}
    for key, value in labels:
        if found.setdefault(key, value) != value:
            raise CardprofError(f"the label {key} has two values; give one")
        if len(found) > _MOST_LABELS or max(len(key), len(value)) > _LONGEST_LABEL:
            raise CardprofError(
                f"a window has up to {_MOST_LABELS} labels, of {_LONGEST_LABEL:,} characters"
            )
    return found
