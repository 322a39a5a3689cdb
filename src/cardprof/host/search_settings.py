"""What a user can say about where names come from."""

import os
from typing import Literal, get_args

from msgspec import Struct

from cardprof.common.errors import CardprofError

DirKind = Literal["firmware", "runtime", "dynamic", "source"]
KINDS: tuple[DirKind, ...] = get_args(DirKind)


class SearchDir(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A folder in which to look for files of one kind, or of all kinds."""

    path: str
    kind: DirKind | None = None  # None serves all.
    prefix: str = ""  # For source: the folder that it stands for in debug information.

    @classmethod
    def parse(cls, argument: str) -> "SearchDir":
        """Reads `[KIND=]DIR` or `source=PREFIX=DIR`. The folder must exist."""
        prefix, equals, rest = argument.partition("=")
        kind = next((k for k in KINDS if equals and k == prefix.strip().lower()), None)
        folder = os.path.expanduser(rest.strip() if kind else argument)
        if equals and not kind and "/" not in prefix and not os.path.exists(folder):
            raise CardprofError(
                f"{prefix!r} is not a kind of search directory; use {', '.join(KINDS)}"
            )
        stands_for = ""
        if kind == "source" and "=" in folder and not os.path.exists(folder):
            stands_for, folder = (os.path.expanduser(p.strip()) for p in folder.split("=", 1))
        return cls(os.path.abspath(folder) if folder else "", kind, stands_for).checked()

    def checked(self) -> "SearchDir":
        """Returns itself if the folder can be searched, and raises CardprofError otherwise."""
        try:
            (self.path + self.prefix).encode()
            os.scandir(self.path).close()
        except UnicodeError:
            raise CardprofError(f"the search directory {self.path!r} needs a UTF-8 name") from None
        except FileNotFoundError:
            raise CardprofError(f"the search directory {self.path} does not exist") from None
        except OSError as error:
            raise CardprofError(f"cannot search {self.path}: {error.strerror}") from None
        return self

    def serves(self, kind: DirKind) -> bool:
        return self.kind in (None, kind)

    def __str__(self) -> str:
        return "=".join(filter(None, (self.kind, self.prefix, self.path)))


class FirmwareImage(Struct, frozen=True, forbid_unknown_fields=True):
    """Code that no mapping describes: an ELF file or `nm` listing, and where it runs."""

    file: str  # A path, or the name of a file in a firmware directory.
    start: int
    end: int
    link_address: int | None = None  # The address in the file that `start` corresponds to.


class Assumption(Struct, frozen=True):
    """The user's word for which file ran, where the recording has no build id."""

    mapped: str  # The path in the recording.
    file: str  # The path that the user gave. Only its last part travels in an archive.
    build: str  # That file's identity, by which any copy of it and its debug file are found.


class SearchSettings(Struct, frozen=True):
    """All that a user can say about where names come from. A result remembers it."""

    dirs: tuple[SearchDir, ...] = ()
    firmware: tuple[FirmwareImage, ...] = ()
    debuginfod: tuple[str, ...] = ()
    assumed: tuple[Assumption, ...] = ()

    def then(self, later: "SearchSettings") -> "SearchSettings":
        """Returns settings that search these places first, and those of `later` after them."""
        return SearchSettings(
            tuple(dict.fromkeys(self.dirs + later.dirs)),
            tuple(dict.fromkeys(self.firmware + later.firmware)),
            tuple(dict.fromkeys(self.debuginfod + later.debuginfod)),
            tuple(dict.fromkeys(self.assumed + later.assumed)),
        )
