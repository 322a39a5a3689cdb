"""Sends a stored result to a user, with the binaries that let them resolve it again."""

import itertools
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from cardprof.common.chunks import PART_BYTES
from cardprof.common.errors import CardprofError, DamagedFile
from cardprof.common.private import make_private_folder, open_private
from cardprof.host.search_settings import SearchSettings
from cardprof.proto.daemon_pb2 import ResultPart
from cardprof.results.folder import ResultFolder
from cardprof.results.layout import MANIFEST, is_part
from cardprof.results.result import Result
from cardprof.symbols.model import Kind
from cardprof.symbols.search.store import Cache


def _parts(path: Path, template: ResultPart) -> Iterator[ResultPart]:
    with path.open("rb") as file:
        while True:
            part = ResultPart(offset=file.tell(), data=file.read(PART_BYTES))
            part.MergeFrom(template)
            yield part
            if len(part.data) < PART_BYTES:
                return


def send(result: Result, cache: Cache, cached: Collection[str]) -> Iterator[ResultPart]:
    """Yields the result's files, and then its binaries except those with a hash in `cached`."""
    with result.folder.locked():
        for name, path in {**result.files(), MANIFEST: result.folder.path / MANIFEST}.items():
            yield from _parts(path, ResultPart(path=name))
    for path, identity in _binaries(result, cache).items():
        if path.name not in cached:
            yield from _parts(path, ResultPart(identity=identity))


def _binaries(result: Result, cache: Cache) -> dict[Path, str]:
    """Returns the files of the result's modules, with their identities.

    The host's own files are left out: a card chose those paths, and may not read them.
    """
    shared = [cache.folder, *(Path(folder.path) for folder in result.folder.search.dirs)]
    binaries: dict[Path, str] = {}
    for card in result.cards:
        with result.search_for(card.index) as search:
            for module in (m for m in card.index.modules if m.kind == Kind.FILE):
                for file in search.find(module).files:
                    if any(file.path.is_relative_to(folder) for folder in shared):
                        binaries.setdefault(file.path, module.identity)
    return binaries


def receive(parts: Iterable[ResultPart], root: Path, cache: Cache) -> None:
    """Writes what `send` yielded: the result into `root`, and its binaries into the cache.

    `root` must be claimed already. It becomes a result only at the end, with its manifest.
    """
    starts = itertools.count()
    current = 0

    def file_of(part: ResultPart) -> tuple[int, str, str]:
        nonlocal current
        current = current if part.offset else next(starts)
        return current, part.path, part.identity

    draft = root / "result.draft"
    for (_, name, identity), group in itertools.groupby(parts, file_of):
        data = (part.data for part in group)
        if identity:
            try:
                cache.add(identity, data, is_checked=False)
            except DamagedFile:
                continue
        elif not is_part(name):
            raise CardprofError(f"the daemon sent a file called {name!r}, which no result has")
        else:
            make_private_folder((root / name).parent)
            with open_private(draft if name == MANIFEST else root / name, "wb") as file:
                file.writelines(data)
    draft.replace(root / MANIFEST)
    with ResultFolder.open(root).changing() as manifest:
        # The directories and servers are the daemon's.
        manifest.search = SearchSettings(firmware=manifest.search.firmware)
    with suppress(CardprofError):  # Whoever opens it next is told, and the data is safe.
        Result(root, cache.folder).close()  # This tells the cache which binaries it must keep.
