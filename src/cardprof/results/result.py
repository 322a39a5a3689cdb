"""An open result: for each card, its index and names, rebuilt from the raw data when need be."""

import hashlib
import os
import shutil
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from cardprof.common.errors import CardprofError
from cardprof.common.private import make_private_folder
from cardprof.host.search_settings import SearchSettings
from cardprof.results import names
from cardprof.results.clock import ClockFit
from cardprof.results.folder import CardEntry, ResultFolder
from cardprof.results.index import seal
from cardprof.results.index.index import Index, StaleIndex
from cardprof.results.layout import INDEX, RAW
from cardprof.results.names import Lines, Names, Progress

if TYPE_CHECKING:
    from cardprof.symbols.search.candidates import CardFetch
    from cardprof.symbols.search.search import Search


def new_search(
    settings: SearchSettings, index_folder: Path, cache: Path, card: "CardFetch | None" = None
) -> "Search":
    # Imported here, as below, so that a report on a finished result starts quickly.
    from cardprof.symbols.search.candidates import Places
    from cardprof.symbols.search.search import Search
    from cardprof.symbols.search.store import Cache, OwnFiles

    return Search(Places(settings, OwnFiles(index_folder / "files"), Cache(cache), card))


def search_of(
    folder: ResultFolder, number: int, cache: Path, card: "CardFetch | None" = None
) -> "Search":
    """Returns the search with which one card's index is built while it is recorded."""
    return new_search(folder.search, folder.index(number), cache, card)


def name_new_index(index: Index, search: "Search", progress: Progress) -> None:
    """Stores the names for an index that has just been built with `search`."""
    from cardprof.symbols.search.search import Search

    with Search(search.places) as fresh:  # Files may have come since `search` looked for them.
        names.resolve_names(index, fresh, progress)


@dataclass
class Card:
    entry: CardEntry
    index: Index
    names: Names
    clock: ClockFit
    result: "Result"
    # What analyses have worked out from these names.
    remembered: dict[object, Any] = field(default_factory=dict)

    @cached_property
    def lines(self) -> Lines:
        if stored := names.load(self.index, Lines):
            return stored
        with self.result.search_for(self.index) as search:
            return names.resolve_lines(self.index, search, self.result.progress)

    def forget(self) -> None:
        """Drops what was worked out from the names."""
        vars(self).pop("lines", None)
        self.remembered = {}

    @property
    def start_on_host_ns(self) -> int:
        return self.clock.to_host_ns(self.index.summary.start_ns)

    def to_column_ns(self, session_ns: float) -> float:
        """A time since the session's start, as this card's time column counts."""
        return (session_ns + self.result.start_on_host_ns - self.start_on_host_ns) / self.clock.rate


def _folder_of(path: Path, cache: Path) -> ResultFolder:
    if os.path.isfile(path):
        from cardprof.results import archive

        if archive.is_archive(path):
            return archive.opened(path, cache)
    return ResultFolder.open(path)


class Result:
    """It holds descriptors until it is closed."""

    def __init__(self, path: Path, cache: Path, progress: Progress = lambda _: None) -> None:
        self.folder = _folder_of(path, cache)
        self.progress = progress
        self._cache = cache
        self.cards: list[Card] = []
        with ExitStack() as on_failure:
            on_failure.callback(self.close)
            for number, entry in enumerate(self.folder.manifest.cards):
                self.cards.append(self._card(number, entry))
            on_failure.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Closes the indexes. The folder, and each card's names and summary, can still be read."""
        for card in self.cards:
            card.forget()
            card.index.close()

    @property
    def has_data(self) -> bool:
        return any(card.index.summary.events for card in self.cards)

    @property
    def start_on_host_ns(self) -> int:
        return (
            min(card.start_on_host_ns for card in self.cards if card.index.summary.events)
            if self.has_data
            else 0
        )

    def search_for(self, index: Index) -> "Search":
        search = new_search(self.folder.search, index.folder, self._cache)
        search.places.linux_release = index.summary.linux_release.encode()
        return search

    def files(self) -> dict[str, Path]:
        """Returns the files that a copy needs beside the manifest, by their places in a result.

        Hold the folder's lock until they are read. The attachments are not among them.
        """
        files: dict[str, Path] = {}
        for number, card in enumerate(self.cards):
            raw = (self.folder.raw(number), self.folder.clock(number))
            files |= {f"{RAW}/{path.name}": path for path in raw if path.exists()}
            for path in sorted(card.index.folder.rglob("*")):
                name = str(path.relative_to(card.index.folder))
                if path.is_file() and seal.is_portable(name):
                    files[f"{INDEX}/{number}/{name}"] = path
        # A result from elsewhere could otherwise have any file of this machine sent back.
        root = self.folder.path
        for path in (path for path in files.values() if path.is_relative_to(root)):
            if path.resolve() != root.resolve() / path.relative_to(root):
                raise CardprofError(f"{path} is a link; use a copy of the result made with cp -rL")
        return files

    def resolve(self, added: SearchSettings, reset: bool = False) -> None:
        """Names everything again, searching `added` before what the result remembers.

        With `reset`, it first forgets that. Samples are read only if new code loads or unwind
        tables came.
        """
        from cardprof.results.index.indexer import digest_of
        from cardprof.symbols.jit.saved import saved_files
        from cardprof.symbols.unwind.unwinder import Unwinder

        if not os.access(self.folder.path, os.W_OK):
            raise CardprofError(f"{self.folder.path} is read-only; resolve a copy of it")
        with self.folder.changing() as manifest:
            manifest.search = added if reset else added.then(manifest.search)
            for number, card in enumerate(self.cards):
                search, summary = self.search_for(card.index), card.index.summary
                self.progress("reading the search directories")
                unwinder = Unwinder(search)
                tables = {n: unwinder.table_count(card.index.modules[n]) for n in summary.unwound}
                better = any(count > summary.unwound[n] for n, count in tables.items())
                if better or digest_of(saved_files(search.places)) != summary.saved_files:
                    card.index.close()
                    card.index = self._rebuild(number, card.index.folder, search)
                is_comparable = not reset and card.names.stamp == card.index.summary.stamp
                rival = card.names if is_comparable else None
                card.names = names.resolve_names(card.index, search, self.progress, rival)
                card.forget()
                search.close()

    def _card(self, number: int, entry: CardEntry) -> Card:
        raw = self.folder.raw(number)
        if not raw.exists():
            raise CardprofError(f"{raw} is missing; copy the whole result folder")
        index, overlay = self._stored(self.folder.index(number), raw)
        if not (index and overlay):
            if index:
                index.close()
            with self.folder.locked():
                index, overlay = self._build(number)
        return Card(entry, index, overlay, ClockFit.read(self.folder.clock(number)), self)

    @staticmethod
    def _stored(folder: Path, raw: Path) -> tuple[Index | None, Names | None]:
        try:
            index = Index(folder, raw.stat().st_size)
        except StaleIndex:
            return None, None
        return index, names.load(index, Names)

    def _build(self, number: int) -> tuple[Index, Names]:
        """In the result, or in the cache if the result is read-only or its disk is full."""
        own = self.folder.index(number)
        key = os.fsencode(own.absolute()) + self.folder.manifest.session.encode()
        elsewhere = self._cache / "indexes" / hashlib.sha256(key).hexdigest()[:32]
        # Building empties the folder, so a link that came with the result must not be followed.
        if not (elsewhere.exists() or own.is_symlink() or own.parent.is_symlink()):
            with suppress(OSError):
                return self._build_in(number, own)
            shutil.rmtree(own, ignore_errors=True)
        return self._build_in(number, elsewhere)

    def _build_in(self, number: int, folder: Path) -> tuple[Index, Names]:
        index, overlay = self._stored(folder, self.folder.raw(number))
        search = new_search(self.folder.search, folder, self._cache)
        index = index or self._rebuild(number, folder, search)
        search.places.linux_release = index.summary.linux_release.encode()
        return index, overlay or names.resolve_names(index, search, self.progress)

    def _rebuild(self, number: int, folder: Path, search: "Search") -> Index:
        from cardprof.results.index.indexer import Indexer

        self.progress("decoding the samples")
        make_private_folder(folder.parent)
        return Indexer.rebuild(self.folder.raw(number), folder, search)
