"""An open result: for each card, its index and names, rebuilt from the raw data when need be."""

import os
import resource
import shutil
from collections.abc import Collection
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from msgspec.structs import replace

from cardprof.common.errors import CardprofError
from cardprof.common.private import make_private_folder
from cardprof.host.search_settings import FirmwareImage, SearchDir, SearchSettings
from cardprof.results import cache as host_cache
from cardprof.results import names, wall_clocks
from cardprof.results.clock import ClockFit
from cardprof.results.folder import CardEntry, ResultFolder
from cardprof.results.found.folder import FoundFolder
from cardprof.results.found.kept import LINES, Offsets
from cardprof.results.index import seal
from cardprof.results.index.index import Index, StaleIndex
from cardprof.results.layout import FILES, FOUND, INDEX, RAW, SWEEP_REPORTS
from cardprof.results.names import Lines, Names, Progress
from cardprof.symbols.model import Module, SourceFrame

if TYPE_CHECKING:
    from cardprof.symbols.search.candidates import CardFetch
    from cardprof.symbols.search.search import Search

_DESCRIPTORS_A_CARD = 64  # An index maps each of its files.


def new_search(settings: SearchSettings, index_folder: Path, cache: Path) -> "Search":
    """Returns a search for code that belongs to no result."""
    # Imported here, as below, so that a report on a finished result starts quickly.
    from cardprof.symbols.search.candidates import Places
    from cardprof.symbols.search.search import Search
    from cardprof.symbols.search.store import Cache, ResultFiles

    return Search(Places(settings, ResultFiles(index_folder / FILES), Cache(cache)))


def search_of(
    folder: ResultFolder,
    number: int,
    cache: Path,
    card: "CardFetch | None" = None,
    index_folder: Path | None = None,
) -> "Search":
    """Returns a search for one card's code. `index_folder` is for an index outside the result."""
    from cardprof.results.recorded_files import RecordedFiles
    from cardprof.symbols.search.candidates import Places
    from cardprof.symbols.search.search import Search
    from cardprof.symbols.search.store import Cache

    files = RecordedFiles((index_folder or folder.index(number)) / FILES, folder.raw(number))
    return Search(Places(folder.search, files, Cache(cache), card, found=folder.found(number)))


def name_new_index(
    index: Index, search: "Search", progress: Progress, kept: FoundFolder | None = None
) -> Names:
    """Names an index that has just been built with `search`, and keeps what that found."""
    from cardprof.results.found import announced
    from cardprof.symbols.search.search import Search

    places = search.places
    places.linux_release = index.summary.linux_release.encode()
    with suppress(OSError):  # The result is read-only, or its disk is full.
        places.unwind_entries.save()
        announced.keep(announced.not_yet_kept(index, places), places)
    with Search(places) as fresh:  # Files may have come since `search` looked for them.
        return names.resolve_names(index, fresh, progress, kept or FoundFolder(places.found))


@dataclass
class Card:
    """One card's part of an open result."""

    entry: CardEntry
    index: Index
    names: Names
    clock: ClockFit
    result: "Result"
    # What analyses have worked out from these names.
    remembered: dict[object, Any] = field(default_factory=dict)
    sampled: "Card | None" = None  # For a card that `derived` returned: the result's own.

    @property
    def whole(self) -> "Card":
        """The card as the result lists it, even if this one has a derived event's rows."""
        return self.sampled or self

    def derived(
        self, event: str, window_ns: tuple[int, int] | None = None, may_sum: bool = False
    ) -> "Card":
        """Returns this card with the rows of a derived event in the place of its samples.

        `DerivedRows.index` explains the other arguments.
        """
        from cardprof.results.index.derived import DerivedRows

        if (DerivedRows, event) not in self.remembered:
            self.remembered[DerivedRows, event] = DerivedRows(self.index, event)
        kept = {} if window_ns else self.remembered
        if (key := (DerivedRows, event, may_sum)) not in kept:
            index = self.remembered[DerivedRows, event].index(window_ns, may_sum)
            kept[key] = Card(self.entry, index, self.names, self.clock, self.result, sampled=self)
        card: Card = kept[key]
        return card

    @cached_property
    def lines(self) -> Lines:
        """Each location's lines. The first use may have to read DWARF, which is slow."""
        if self.sampled:
            return self.sampled.lines
        return names.load(self.index, Lines) or self.result.find_lines(self)

    def forget(self) -> None:
        """Drops what was worked out from the names."""
        vars(self).pop("lines", None)
        self.remembered = {}

    @property
    def start_on_host_ns(self) -> int:
        return self.clock.to_host_ns(self.index.summary.start_ns)

    def to_column_ns(self, session_ns: float) -> float:
        """Converts a time since the session's start to what this card's time column counts."""
        return (session_ns + self.result.start_on_host_ns - self.start_on_host_ns) / self.clock.rate


def _allow_descriptors(count: int) -> None:
    """Raises this process's limit if it is too low, as it usually is for hundreds of cards."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < 2 * count:
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard if hard >= 0 else soft + count, hard))


def _folder_of(path: Path, cache: Path, progress: Progress) -> ResultFolder:
    if os.path.isfile(path):
        from cardprof.results import archive

        if archive.is_archive(path):
            return archive.opened(path, cache, progress)
    return ResultFolder.open(path)


class Result:
    """A result folder or archive, with each card's index and names.

    It holds descriptors until it is closed.
    """

    def __init__(self, path: Path, cache: Path, progress: Progress = lambda _: None) -> None:
        self.folder = _folder_of(path, cache, progress)
        self.progress = progress
        self._cache = cache
        self.cards: list[Card] = []
        self._numbers: dict[Path, int] = {}  # Of the cards, by the folders of their indexes.
        self._holds = ExitStack()  # On the cache's folders that it uses.
        self._has_grown_cache = False
        with ExitStack() as on_failure:
            on_failure.callback(self.close)
            if self.folder.archive:
                self._hold(self.folder.path)
            _allow_descriptors(len(self.folder.manifest.cards) * _DESCRIPTORS_A_CARD)
            for number, entry in enumerate(self.folder.manifest.cards):
                self.cards.append(self._card(number, entry))
            if self.folder.manifest.is_on_wall_clocks:
                fits = wall_clocks.fits([card.index.summary for card in self.cards])
                for card, fit in zip(self.cards, fits, strict=True):
                    card.clock = fit
            if self._has_grown_cache or not host_cache.has_reference(cache, self.folder):
                self._update_cache()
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
        self._holds.close()

    @property
    def has_data(self) -> bool:
        return any(card.index.summary.events for card in self.cards)

    @cached_property
    def start_on_host_ns(self) -> int:
        """When the first card began to record, or 0 if none did."""
        starts = (card.start_on_host_ns for card in self.cards if card.index.summary.events)
        return min(starts, default=0)

    def search_for(self, index: Index) -> "Search":
        """Returns a new search for the code of the card that has this index."""
        search = search_of(self.folder, self._number(index), self._cache, None, index.folder)
        search.places.linux_release = index.summary.linux_release.encode()
        return search

    def files(self) -> dict[str, Path]:
        """Returns the files that a copy needs beside the manifest, by their places in a result.

        Hold the folder's lock until they are read. The attachments are not among them.
        """
        files: dict[str, Path] = {}
        if (reports := self.folder.path / SWEEP_REPORTS).exists():
            files[SWEEP_REPORTS] = reports
        for number, card in enumerate(self.cards):
            raw = (self.folder.raw(number), self.folder.clock(number))
            files |= {f"{RAW}/{number}{path.suffix}": path for path in raw if path.exists()}
            for path in sorted(card.index.folder.rglob("*")):
                name = str(path.relative_to(card.index.folder))
                if path.is_file() and seal.is_portable(name):
                    files[f"{INDEX}/{number}/{name}"] = path
            if found := self.folder.found(number):
                kept = (p for p in sorted(found.rglob("[!.]*")) if p.is_file())
                files |= {f"{FOUND}/{number}/{path.relative_to(found)}": path for path in kept}
        # A result from elsewhere could otherwise have any file of this machine sent back.
        root = self.folder.path
        for path in (path for path in files.values() if path.is_relative_to(root)):
            if path.resolve() != root.resolve() / path.relative_to(root):
                raise CardprofError(f"{path} is a link; use a copy of the result made with cp -rL")
        return files

    def resolve(
        self, added: SearchSettings, reset: bool = False, removed: Collection[SearchDir] = ()
    ) -> None:
        """Names everything again, searching `added` before what the result remembers.

        With `reset`, it first forgets those settings and all that earlier searches found. Samples
        are read only if code loads came or went, or unwind tables came. The lines of debug files
        that are new to the result are read too, so that they outlast their folder. Firmware
        that `added` places anew loses its earlier range, and the names that came from it.
        """
        if not os.access(self.folder.path, os.W_OK):
            raise CardprofError(f"{self.folder.path} is read-only; resolve a copy of it")
        with self.folder.changing() as manifest:
            drops_assumptions = reset and bool(manifest.search.assumed)
            left = tuple(folder for folder in manifest.search.dirs if folder not in removed)
            files = {image.file for image in added.firmware}
            earlier = [image for image in manifest.search.firmware if image not in added.firmware]
            moved = [image for image in earlier if image.file in files]
            images = tuple(image for image in earlier if image not in moved)
            remembered = replace(manifest.search, dirs=left, firmware=images)
            manifest.search = added if reset else added.then(remembered)
            for number, card in enumerate(self.cards):
                self._resolve(number, card, reset, drops_assumptions, moved)
        self._update_cache()

    def find_lines(self, card: Card) -> Lines:
        """Searches for a card's lines, with the settings that the result has by now."""
        with self.folder.locked():
            self.folder.reload()
            with self.search_for(card.index) as search:
                kept = self._kept(self._number(card.index))
                lines = names.resolve_lines(card.index, card.names, search, self.progress, kept)
        host_cache.tidy(self._cache)
        return lines

    def kept_lines(
        self, card: Card, module: Module, offsets: Offsets
    ) -> list[tuple[SourceFrame, ...]]:
        """Returns the lines that earlier searches found at these locations. It searches nothing."""
        kept = self._kept(self._number(card.index)).read(LINES)
        return [chain or () for chain in kept.at(module.key, offsets)]

    def _resolve(
        self, number: int, card: Card, reset: bool, must_rebuild: bool, moved: list[FirmwareImage]
    ) -> None:
        card.forget()
        folder, kept = card.index.folder, self._kept(number)
        # Another process may have rebuilt the index since it was opened.
        index = self._stored(number, folder) or self._built(number, folder)[0]
        card.index.close()
        card.index = index
        if reset:
            kept.forget()
        else:
            names.restore_kept(index, kept)
            for image in moved:
                kept.forget_addresses(index, image.start, image.end)
        self.progress("reading the search directories")
        with self.search_for(index) as search:
            if is_rebuilt := must_rebuild or _is_worth_rebuilding(index, search, reset):
                card.index = self._rebuild(number, folder, search)
                index.close()
                card.names = name_new_index(card.index, search, self.progress, kept)
            else:
                card.names = names.resolve_names(index, search, self.progress, kept)
            names.keep_new_lines(card.index, card.names, search, self.progress, kept, is_rebuilt)

    def _hold(self, entry: Path) -> None:
        self._has_grown_cache |= self._holds.enter_context(host_cache.holding(entry))

    def _update_cache(self) -> None:
        """Tells the cache which binaries the result needs, and then lets it drop others."""
        modules = (module for card in self.cards for module in card.index.modules)
        host_cache.refer(self._cache, self.folder, (m.identity for m in modules if m.identity))
        host_cache.tidy(self._cache)

    def _number(self, index: Index) -> int:
        return self._numbers[index.folder]

    def _kept(self, number: int) -> FoundFolder:
        cached = host_cache.place_of_index_8(self._cache, self.folder, number)
        return FoundFolder(self.folder.found(number), (self.folder.index(number), cached))

    def _card(self, number: int, entry: CardEntry) -> Card:
        if not (raw := self.folder.raw(number)).exists():
            raise CardprofError(f"{raw} is missing; copy the whole result folder")
        index = self._stored(number, self.folder.index(number))
        if not (index and (overlay := names.load(index, Names))):
            if index:
                index.close()
            self.progress("waiting for another command that is indexing this result")
            with self.folder.locked():
                self.progress("indexing")
                self.folder.reload()
                index, overlay = self._built_where_possible(number)
        self._numbers[index.folder] = number
        return Card(entry, index, overlay, ClockFit.read(self.folder.clock(number)), self)

    def _stored(self, number: int, folder: Path) -> Index | None:
        """Returns the index in this folder, or None if it has to be built."""
        try:
            return Index(folder, self.folder.raw(number).stat().st_size)
        except StaleIndex:
            return None

    def _built_where_possible(self, number: int) -> tuple[Index, Names]:
        """Builds in the result, or in the cache if the result is read-only or its disk is full."""
        inside = self.folder.index(number)
        elsewhere = host_cache.place_for_indexes(self._cache, self.folder) / str(number)
        # Building empties the folder, so a link that came with the result must not be followed.
        is_link = os.path.islink(inside) or os.path.islink(inside.parent)
        if not (elsewhere.exists() or is_link):
            with suppress(OSError):
                self._kept(number).migrate()  # If this fails, the old index stays as it is.
                with suppress(OSError):
                    return self._built(number, inside)
                shutil.rmtree(inside, ignore_errors=True)
        self._hold(elsewhere.parent)
        return self._built(number, elsewhere)

    def _built(self, number: int, folder: Path) -> tuple[Index, Names]:
        """Returns the index in this folder and its names, and builds whichever is missing."""
        with (
            search_of(self.folder, number, self._cache, None, folder) as search,
            ExitStack() as on_failure,
        ):
            index = self._stored(number, folder) or self._rebuild(number, folder, search)
            on_failure.enter_context(index)
            overlay = names.load(index, Names) or name_new_index(
                index, search, self.progress, self._kept(number)
            )
            on_failure.pop_all()
        return index, overlay

    def _rebuild(self, number: int, folder: Path, search: "Search") -> Index:
        from cardprof.results.index.indexer import Indexer

        make_private_folder(folder.parent)
        return Indexer.rebuild(self.folder.raw(number), folder, search, self.progress)


def _is_worth_rebuilding(index: Index, search: "Search", was_reset: bool) -> bool:
    """Returns whether the search has other code loads than the index, or better unwind tables.

    An index that lacks its trace is worth another try too.
    """
    from cardprof.results.found import announced
    from cardprof.symbols.unwind.unwinder import Unwinder

    if index.summary.trace_failure:
        return True
    if announced.not_yet_kept(index, search.places) or (was_reset and index.summary.saved_files):
        return True
    unwinder = Unwinder(search)
    used = index.summary.unwound.items()
    return any(unwinder.table_count(index.modules[number]) > count for number, count in used)
