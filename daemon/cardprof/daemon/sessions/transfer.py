"""Sends a stored result to a user, with the binaries that let them resolve it again."""

import itertools
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from cardprof.common.chunks import PART_BYTES
from cardprof.common.errors import CardprofError, DamagedFile
from cardprof.host.search_settings import SearchSettings
from cardprof.proto.daemon_pb2 import ResultPart
from cardprof.results.folder import MANIFEST, ResultFolder
from cardprof.results.result import Result
from cardprof.symbols.model import Kind
from cardprof.symbols.search.store import Cache

_RESULT_FILE = re.compile(r"result\.json|raw/\d+\.[a-z]+|index/\d+/(files/)?\w+(\.json)?", re.ASCII)


def _parts(path: Path, template: ResultPart) -> Iterator[ResultPart]:
    with path.open("rb") as file:
        while True:
            part = ResultPart(offset=file.tell(), data=file.read(PART_BYTES))
            part.MergeFrom(template)
            yield part
            if len(part.data) < PART_BYTES:
                return


def send(result: Result, cache: Cache, cached: Collection[str]) -> Iterator[ResultPart]:
    root = result.folder.path
    with result.folder.locked():
        names = (str(path.relative_to(root)) for path in sorted(root.rglob("*")) if path.is_file())
        for name in filter(_RESULT_FILE.fullmatch, names):
            yield from _parts(root / name, ResultPart(path=name))
    sent = set()
    for card in result.cards:
        search = result.search_for(card.index)
        shared = [cache.folder, *(Path(folder.path) for folder in search.places.settings.dirs)]
        for module in (m for m in card.index.modules if m.kind == Kind.FILE):
            for file in search.find(module).files:
                # Not the host's own files: a card chose those paths, and may not read them.
                is_shared = any(file.path.is_relative_to(folder) for folder in shared)
                if is_shared and file.path.name not in cached and file.path not in sent:
                    sent.add(file.path)
                    yield from _parts(file.path, ResultPart(identity=module.identity))


def receive(parts: Iterable[ResultPart], root: Path, cache: Cache) -> None:
    """`root` is already claimed. It becomes a result only at the end, with its manifest."""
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
        elif not _RESULT_FILE.fullmatch(name):
            raise CardprofError(f"the daemon sent a file called {name!r}, which no result has")
        else:
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            with (draft if name == MANIFEST else root / name).open("wb") as file:
                file.writelines(data)
    draft.replace(root / MANIFEST)
    folder = ResultFolder.open(root)
    folder.manifest.search = SearchSettings(
        firmware=folder.manifest.search.firmware
    )  # The rest are the daemon's.
    folder.save()
