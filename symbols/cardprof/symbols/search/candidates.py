"""Lists, in order, the places where a module's files may be. `search` judges them."""

import copy
import os
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from cardprof.common.elf_identity import HASH_PREFIX, VALID_IDENTITY
from cardprof.common.perf_abi import DELETED
from cardprof.common.text import text
from cardprof.host.cache_layout import DOWNLOADS
from cardprof.host.search_settings import Assumption, DirKind, SearchSettings
from cardprof.symbols.elf.elf_file import COMPRESSED_SUFFIXES
from cardprof.symbols.model import Attempt, Kind, Module
from cardprof.symbols.search import debuginfod
from cardprof.symbols.search.directory_index import DirectoryIndex
from cardprof.symbols.search.store import Cache, ResultFiles
from cardprof.symbols.unwind.kept import KeptEntries

# (identity, whether the debug file is meant). Raises FileNotFoundError, or another OSError.
CardFetch = Callable[[str, bool], Iterable[bytes]]

_HOST_DEBUG = b"/usr/lib/debug"


@dataclass(frozen=True)
class Candidate:
    """A file that may be a module's. `get` returns its path, after fetching it if need be."""

    label: str
    get: Callable[[], Path]
    quiet: bool = False  # It is only a guess, so its absence or mismatch is not reported.

    @classmethod
    def at(cls, path: bytes | Path, quiet: bool = False, label: str = "") -> "Candidate":
        return cls(label or text(os.fsencode(path)), lambda: Path(os.fsdecode(path)), quiet)


class Places:
    """Everywhere that a search may look."""

    def __init__(
        self,
        settings: SearchSettings,
        result_files: ResultFiles,
        cache: Cache,
        card: CardFetch | None = None,
        linux_release: bytes = b"",
        found: Path | None = None,
    ) -> None:
        """`found` is the folder in which the result keeps what earlier searches found."""
        self.found, self.unwind_entries = found, KeptEntries(found)
        self.settings, self.result_files, self.linux_release = settings, result_files, linux_release
        # For a caller that indexes the same code again and again: what unwinding has worked out.
        self.known_rules: dict[Hashable, Any] | None = None
        self._cache, self._card = cache, card
        self._indexes: dict[str, DirectoryIndex] = {}
        self._servers = {address: debuginfod.Server(address) for address in settings.debuginfod}

    def indexes(self, kind: DirKind) -> Iterator[DirectoryIndex]:
        """Yields the index of each search directory that serves this kind."""
        for folder in self.settings.dirs:
            if folder.serves(kind):
                yield self.index_of(folder.path)

    @property
    def split_files(self) -> list[bytes]:
        """The files of split DWARF in the search directories."""
        return [
            path
            for index in dict.fromkeys([*self.indexes("runtime"), *self.indexes("firmware")])
            for name, paths in index.by_name.items()
            if name.endswith((b".dwo", b".dwp"))
            for path in paths
        ]

    def index_of(self, folder: str) -> DirectoryIndex:
        if folder not in self._indexes:
            self._indexes[folder] = DirectoryIndex(folder, self._cache.directory_indexes)
        return self._indexes[folder]

    def unreadable(self) -> Iterator[tuple[str, Attempt]]:
        """Yields each search directory in which something could not be read, with the first."""
        for folder, index in self._indexes.items():
            if index.unreadable:
                path, problem = next(iter(index.unreadable.items()))
                if others := len(index.unreadable) - 1:
                    problem += f" (and {others:,} more in that directory)"
                yield folder, Attempt(text(path), f"unreadable: {problem}", rejected=True)

    def without_servers(self) -> "Places":
        """Returns the same places, less the debuginfod servers and the card."""
        local = copy.copy(self)
        local.settings, local._card = replace(self.settings, debuginfod=()), None
        return local

    def is_in_a_search_directory(self, path: Path) -> bool:
        """Returns whether the user supplied the file, in a search directory or as an assumption."""
        given = [folder.path for folder in self.settings.dirs]
        return any(map(path.is_relative_to, given + [one.file for one in self.settings.assumed]))

    def assumption(self, module: Module) -> Assumption | None:
        """Returns what the user has vouched for, if the recording does not identify the module."""
        if module.identity or module.kind != Kind.FILE:
            return None
        return next((one for one in self.settings.assumed if one.mapped == text(module.path)), None)

    def namesakes(self, module: Module) -> Iterator[Path]:
        """Yields the files in the search directories that have the module's name."""
        for index in self.indexes(_dir_kind(module)):
            yield from (Path(os.fsdecode(p)) for p in index.by_name.get(module.file_name, ()))

    def is_received(self, path: Path) -> bool:
        """Returns whether the file came from a card or a server, and is not the host's own."""
        return any(map(path.is_relative_to, (self.result_files.folder, self._cache.folder)))

    def nearby(self, module: Module) -> Iterator[Candidate]:
        """Yields the candidates that need no server, and no knowledge of the program's file."""
        identity = module.identity
        for assumption in self.settings.assumed:
            if assumption.build == identity and os.path.isabs(assumption.file):
                yield Candidate.at(Path(assumption.file))
        yield Candidate.at(self.result_files.path(identity), True, "the result's own copy")
        for index in self.indexes(_dir_kind(module)):
            # By name first, so that a wrong build under the right name is reported.
            paths = [path for name in self._names(module) for path in index.by_name.get(name, ())]
            yield from map(Candidate.at, paths + index.by_mark.get(identity, []))
            if identity.startswith(HASH_PREFIX):
                alike = (path for path, size in index.sizes.items() if size == module.file_size)
                yield from (Candidate.at(path, quiet=True) for path in alike)
        for path in self._cache.files(identity):
            yield Candidate.at(path, label=f"{path} (cached)")
        if (
            self._card
            and module.kind == Kind.FILE
            and module.file_size
            and not self._cache.has(identity, module.file_size)
            and not self.result_files.path(identity).exists()
        ):
            yield Candidate(
                f"{text(module.path)} on the card", partial(self._fetch, identity, False)
            )
        yield from self._on_host(module)
        if self._card and _is_build_id(identity):
            yield Candidate("the card's /usr/lib/debug", partial(self._fetch, identity, True), True)

    def by_debug_link(self, module: Module, link_name: bytes) -> Iterator[Candidate]:
        """Yields the files of this name in the search directories, and where GDB would look."""
        for index in self.indexes(_dir_kind(module)):
            yield from map(Candidate.at, index.by_name.get(link_name, ()))
        folder = os.path.dirname(module.path)
        for place in (folder, folder + b"/.debug", _HOST_DEBUG + folder):
            if os.path.lexists(path := os.path.join(place, link_name)):
                yield Candidate.at(path)

    def without_build_id(self, module: Module) -> Iterator[Candidate]:
        """Yields all files without a build id. Any may be the original or a renamed debug file."""
        for index in self.indexes(_dir_kind(module)):
            yield from (Candidate.at(path, quiet=True) for path in index.sizes)

    def on_servers(self, identity: str, what: str) -> Iterator[Candidate]:
        for server in self.settings.debuginfod if _is_build_id(identity) else ():
            yield Candidate(f"{server} ({what})", partial(self._download, server, identity, what))

    def _names(self, module: Module) -> list[bytes]:
        """Returns the names under which a search directory may have the module."""
        name = module.file_name
        if module.kind == Kind.LINUX:
            return [name, name + b"-" + self.linux_release]
        if module.kind == Kind.LINUX_MODULE:  # Linux spells each dash of the file's name "_".
            suffixes = (b"", b".debug", *(suffix.encode() for suffix in COMPRESSED_SUFFIXES))
            wanted = {name.replace(b"-", b"_") + suffix for suffix in suffixes}
            known = (n for index in self.indexes("firmware") for n in index.by_name if b".ko" in n)
            return list(dict.fromkeys(n for n in known if n.replace(b"-", b"_") in wanted))
        return [name, name + b".debug"]

    def _on_host(self, module: Module) -> Iterator[Candidate]:
        if module.path.startswith(b"/") and b"\0" not in module.path:
            yield Candidate.at(module.path.removesuffix(DELETED))
        if _is_build_id(identity := module.identity):
            name = f".build-id/{identity[:2]}/{identity[2:]}"
            yield Candidate.at(_HOST_DEBUG + f"/{name}.debug".encode(), quiet=True)
            for file in ("elf", "debug", "vdso"):  # perf's own cache, for imports.
                yield Candidate.at(Path(os.path.expanduser("~/.debug"), name, file), quiet=True)
        if module.kind == Kind.LINUX and b"/" not in self.linux_release:
            for folder in (_HOST_DEBUG + b"/boot", b"/boot"):
                yield Candidate.at(folder + b"/vmlinux-" + self.linux_release, quiet=True)

    def _fetch(self, identity: str, debug: bool) -> Path:
        assert self._card
        return self._cache.add(identity, self._card(identity, debug))

    def _download(self, server: str, identity: str, what: str) -> Path:
        store = partial(self._cache.add, identity, under=DOWNLOADS)
        return self._servers[server].download(identity, what, store)


def _is_build_id(identity: str) -> bool:
    return bool(VALID_IDENTITY.fullmatch(identity)) and not identity.startswith(HASH_PREFIX)


def _dir_kind(module: Module) -> DirKind:
    if module.kind in (Kind.LINUX, Kind.LINUX_MODULE):
        return "firmware"
    return "dynamic" if module.is_dynamic or module.kind == Kind.JIT else "runtime"
