"""Remembers a detached session's -o and --search-dir, and fetches its result with them.

The daemon is never told the user's paths.
"""

import os
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct, field

from cardprof.common.atomic import write_atomically
from cardprof.host.home import Home
from cardprof.host.search_settings import SearchSettings
from cardprof.recording.client import Client
from cardprof.recording.fetching import fetch_result
from cardprof.recording.observer import Observer
from cardprof.recording.request import unused_result_path


class FetchSettings(Struct):
    """Where a detached session's result should go, and where to look for its names."""

    output: bytes = b""
    search: SearchSettings = field(default_factory=SearchSettings)


def _path(session: str) -> Path:
    return Home.of_user().state / "detached" / session.encode().hex()[:128]


def remember(session: str, output: Path | None, search: SearchSettings) -> None:
    settings = FetchSettings(os.fsencode(output.absolute()) if output else b"", search)
    if settings != FetchSettings():
        write_atomically(_path(session), msgspec.json.encode(settings))


def _recall(session: str) -> FetchSettings:
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(_path(session).read_bytes(), type=FetchSettings)
    return FetchSettings()


def has_output(session: str) -> bool:
    """Returns whether the session was given -o when it was started."""
    return bool(_recall(session).output)


def fetch(
    client: Client, session: str, output: Path | None, search: SearchSettings, observer: Observer
) -> Path:
    """Fetches the result, and returns its path. The arguments override what is remembered."""
    remembered = _recall(session)
    if output is None:
        output = Path(os.fsdecode(remembered.output)) if remembered.output else unused_result_path()
    fetch_result(client, session, output, search.then(remembered.search), observer)
    _path(session).unlink(missing_ok=True)
    return output
