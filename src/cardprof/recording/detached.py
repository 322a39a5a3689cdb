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


class Wishes(Struct):
    output: bytes = b""
    search: SearchSettings = field(default_factory=SearchSettings)


def _path(session: str) -> Path:
    return Home.of_user().state / "detached" / session.encode().hex()[:128]


def remember(session: str, output: Path | None, search: SearchSettings) -> None:
    if (wishes := Wishes(os.fsencode(output.absolute()) if output else b"", search)) != Wishes():
        write_atomically(_path(session), msgspec.json.encode(wishes))


def _recall(session: str) -> Wishes:
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(_path(session).read_bytes(), type=Wishes)
    return Wishes()


def has_output(session: str) -> bool:
    """Returns whether the session was given -o when it was started."""
    return bool(_recall(session).output)


def fetch(
    client: Client, session: str, output: Path | None, search: SearchSettings, observer: Observer
) -> Path:
    """Returns where it has put the result. `output` and `search` come before what is remembered."""
    wishes = _recall(session)
    output = output or (Path(os.fsdecode(wishes.output)) if wishes.output else unused_result_path())
    fetch_result(client, session, output, search.then(wishes.search), observer)
    _path(session).unlink(missing_ok=True)
    return output
