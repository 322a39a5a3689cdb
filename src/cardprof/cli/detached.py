"""Remembers a detached session's -o and --search-dir. The daemon is never told the user's paths."""

import os
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct, field

from cardprof.common.atomic import write_atomically
from cardprof.host.home import Home
from cardprof.host.search_settings import SearchSettings


class Wishes(Struct):
    output: bytes = b""
    search: SearchSettings = field(default_factory=SearchSettings)


def _path(session: str) -> Path:
    return Home.of_user().state / "detached" / session.encode().hex()[:128]


def remember(session: str, output: Path | None, search: SearchSettings) -> None:
    if (wishes := Wishes(os.fsencode(output.absolute()) if output else b"", search)) != Wishes():
        write_atomically(_path(session), msgspec.json.encode(wishes))


def recall(session: str) -> Wishes:
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(_path(session).read_bytes(), type=Wishes)
    return Wishes()


def forget(session: str) -> None:
    _path(session).unlink(missing_ok=True)
