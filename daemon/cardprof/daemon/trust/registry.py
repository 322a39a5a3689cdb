"""The cards and users that this host trusts. The daemon reads it afresh for every call."""

import re
import secrets
from datetime import datetime
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from cardprof.common.atomic import write_atomically
from cardprof.common.errors import CardprofError

LOCAL_CARD = "local"
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,31}")


class Member(Struct):
    """A trusted card or user."""

    name: str
    # What its certificate says. It has a random part, so that one who is removed stays out even
    # if the name is given again.
    certificate_name: str
    expires: datetime
    address: str = ""


class Registry:
    """The members of one kind, each in a JSON file of the host's state folder."""

    def __init__(self, state: Path, kind: Literal["card", "user"]) -> None:
        self.kind = kind
        self._folder = state / f"{kind}s"

    def members(self) -> list[Member]:
        return [self._read(path) for path in sorted(self._folder.glob("*.json"))]

    def find(self, name: str) -> Member | None:
        if _NAME.fullmatch(name) and (path := self._path(name)).exists():
            return self._read(path)
        return None

    def get(self, name: str) -> Member:
        if member := self.find(name):
            return member
        known = ", ".join(member.name for member in self.members())
        advice = f"there are {known}" if known else f"add one with `cardprof {self.kind} add`"
        raise CardprofError(f"there is no {self.kind} called {name!r}; {advice}")

    def new_certificate_name(self, name: str) -> str:
        """Returns a unique name for a new member's certificate. Raises if `name` is not allowed."""
        if not _NAME.fullmatch(name) or (self.kind, name) == ("card", LOCAL_CARD):
            raise CardprofError(
                f"{name!r} cannot be a {self.kind}'s name; use up to 32 letters, digits, '.', '_' "
                f"and '-', and not {LOCAL_CARD!r}, which means this machine"
            )
        return f"{re.sub('[._]', '-', name.lower())}-{secrets.token_hex(6)}.{self.kind}.cardprof"

    def save(self, member: Member) -> None:
        content = msgspec.json.format(msgspec.json.encode(member)) + b"\n"
        write_atomically(self._path(member.name), content, durable=True)

    def remove(self, name: str) -> None:
        self._path(self.get(name).name).unlink()

    def _path(self, name: str) -> Path:
        return self._folder / f"{name}.json"

    def _read(self, path: Path) -> Member:
        try:
            return msgspec.json.decode(path.read_bytes(), type=Member)
        except msgspec.DecodeError as error:
            raise CardprofError(
                f"{path} is damaged ({error}); delete it, and add the {self.kind} again"
            ) from None
