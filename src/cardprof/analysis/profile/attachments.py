"""The files outside a result that its names, lines and listings come from."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from cardprof.analysis.code.reader import Reader
from cardprof.analysis.select.selection import Selection
from cardprof.results.result import Card, Result
from cardprof.symbols.dwarf.lines import shared_debug_file
from cardprof.symbols.dwarf.sources import (
    NEWER,
    UNCHECKED,
    Captured,
    Evidence,
    SourceFile,
    SourceFinder,
)
from cardprof.symbols.model import Function, Kind, Module
from cardprof.symbols.naming.linux import LinuxSymbols
from cardprof.symbols.search.search import Search

_HOTTEST = 100


@dataclass
class Attachments:
    """The files to pack with a result, so that another machine shows the same code and source."""

    files: dict[str, Path] = field(default_factory=dict)  # By their place in a search directory.
    sources: int = 0
    missing: list[str] = field(default_factory=list)  # Modules of which there is no file.


def _of_module(module: Module, search: Search) -> Iterator[tuple[str, Path]]:
    """The copies of one build that differ, such as the stripped program and its debug file."""
    files = search.find(module, with_dwarf=True).files
    for file in {file.size: file for file in reversed(files)}.values():
        # The cache names its files by content, but a compressed one is known only by its name.
        is_plain = module.kind == Kind.FILE
        yield module.file_name.decode(errors="replace") if is_plain else file.path.name, file.path
        if shared := shared_debug_file(file, search):
            yield shared.name, shared
    if module.kind == Kind.LINUX:
        _, found = LinuxSymbols(search).symbols(module, np.zeros(1, np.uint64))
        yield from ((path.name, path) for path in found.listings)


def _of_card(card: Card, search: Search, missing: list[str]) -> Iterator[tuple[str, Path]]:
    for module in card.index.modules:
        if module.kind in (Kind.FILE, Kind.LINUX, Kind.LINUX_MODULE):
            card.result.progress(f"finding the files of {module.name}")
            files = list(_of_module(module, search))
            yield from (
                (n, path) for n, path in files if not path.is_relative_to(card.index.folder)
            )
            if not files and module.kind == Kind.FILE:
                missing.append(module.name)
    yield from ((image.path.name, image.path) for image in search.firmware if image.path)


def _representatives(card: Card, finder: SourceFinder) -> list[Function]:
    """Returns a function for each source file that a stack touches.

    The hottest functions are added, since they may inline further files.
    """
    lines, numbers = card.lines, card.names.function_of_location
    named = {frame.file for chain in lines.chains for frame in chain}
    lenient = Evidence(trusts_paths=True)  # Only to spare the listings that would find nothing.
    present = {file for file in named if file and finder.find(file, Captured(), lenient).path}
    files = [[frame.file for frame in chain if frame.file in present] for chain in lines.chains]
    rows = np.flatnonzero(np.array(list(map(bool, files)))[lines.chain_of_location])
    counts = np.bincount(numbers[rows], card.index.self_samples[rows])
    hottest = [n for n in np.argsort(-counts)[:_HOTTEST].tolist() if counts[n]]
    pairs = set(zip(numbers[rows].tolist(), lines.chain_of_location[rows].tolist(), strict=True))
    of_file = {file: number for number, chain in pairs for file in files[chain]}
    return [card.names.functions[number] for number in {*hottest, *of_file.values()}]


def _sources(result: Result) -> Iterator[tuple[str, SourceFile]]:
    """Yields the sources that `annotate` would show. It knows which files a card may name."""
    with Reader(result, Selection()) as reader:
        chosen = (_representatives(card, reader.builder(card).sources) for card in result.cards)
        for function in set().union(*chosen):
            result.progress(f"finding the sources of {function.name}")
            for listing in reader.listings(function):
                yield from listing.sources.items()


def of(result: Result) -> Attachments:
    found, names = Attachments(), dict[Path, str]()
    for card in result.cards:
        with result.search_for(card.index) as search:
            names |= {path: name for name, path in _of_card(card, search, found.missing)}
    found.missing = sorted(set(found.missing))
    for number, (path, name) in enumerate(names.items()):
        found.files[f"code/{number}/{name if name.strip('.') else 'file'}"] = path
    sources = {file.path: (name, file) for name, file in _sources(result) if file.path}
    for number, (path, (name, file)) in enumerate(sorted(sources.items())):
        parts = [part for part in os.path.normpath(name).split("/") if part not in ("", "..")]
        folder = NEWER if file.differs else UNCHECKED if file.is_unchecked else "source"
        found.files["/".join([folder, str(number), *parts])] = path
    found.sources = len(sources)
    return found
