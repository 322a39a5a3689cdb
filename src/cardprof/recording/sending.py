"""Copies the files of `record --send` to the cards, apart from those that a card has already."""

import hashlib
import os
import stat
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import zstandard

from cardprof.common.errors import CardprofError
from cardprof.host.search_settings import SearchDir
from cardprof.proto.agent_pb2 import Hashes, SentFile, SentPart
from cardprof.proto.daemon_pb2 import CardHashes, CardSentPart
from cardprof.recording.client import Client
from cardprof.recording.observer import Observer

_MOST_FILES, _MOST_PATH_BYTES = 20_000, 2 << 20  # Their list must fit in one request.
_PART_BYTES = 1 << 20


class Sending:
    """The files that the given paths hold. Links are followed, as `scp -r` does."""

    def __init__(self, paths: Sequence[Path], observer: Observer) -> None:
        self._observer = observer
        found: dict[bytes, tuple[Path, os.stat_result]] = {}
        path_bytes = 0
        for given in paths:
            for name, path, state in self._walk(given, _name_on_card(given), ()):
                if (other := found.setdefault(name, (path, state))[0]).resolve() != path.resolve():
                    raise CardprofError(
                        f"--send would put both {other} and {path} at ./{os.fsdecode(name)}; "
                        "send a folder that holds both"
                    )
                path_bytes += len(name)
                if len(found) > _MOST_FILES or path_bytes > _MOST_PATH_BYTES:
                    raise CardprofError(
                        f"--send takes at most {_MOST_FILES:,} files, whose paths have "
                        f"{_MOST_PATH_BYTES >> 20} MiB in all; send only what the program needs"
                    )
        self.files = [_described(name, *rest) for name, rest in found.items()]
        self._paths = {f.sha256: found[f.path][0] for f in self.files if f.sha256}
        self.search_dirs = tuple(self._searchable(map(os.path.abspath, paths)))

    def _searchable(self, paths: Iterable[str]) -> Iterator[SearchDir]:
        for path in paths:
            try:
                path.encode()
            except UnicodeError:
                self._observer.tell(f"{path!r} is not searched for names, as it is not UTF-8.")
            else:
                yield SearchDir(path)

    def _walk(
        self, path: Path, name: bytes, above: tuple[tuple[int, int], ...]
    ) -> Iterator[tuple[bytes, Path, os.stat_result]]:
        """Yields each file and folder with its path on the card. A folder precedes its files."""
        if above and not path.exists():
            self._observer.tell(f"{path} is a link to nothing, so it is not sent.")
            return
        state = path.stat()
        if stat.S_ISREG(state.st_mode):
            yield name, path, state
        elif not stat.S_ISDIR(state.st_mode):
            self._observer.tell(f"{path} is neither a file nor a folder, so it is not sent.")
        elif (identity := (state.st_dev, state.st_ino)) in above:
            self._observer.tell(f"{path} is a link to a folder that holds it, so it is not sent.")
        else:
            if name:
                yield name, path, state
            for child in sorted(path.iterdir()):
                below = os.path.join(name, os.fsencode(child.name))
                yield from self._walk(child, below, (*above, identity))

    def send(self, client: Client, cards: Sequence[str]) -> None:
        for card in cards if self.files else ():
            self._send_to(client, card)

    def _send_to(self, client: Client, card: str) -> None:
        request = CardHashes(card=card, hashes=Hashes(sha256=self._paths))
        missing = client.call(lambda daemon: daemon.ListMissingOnCard(request)).sha256
        if wanted := [sha256 for sha256 in missing if sha256 in self._paths]:
            client.call(lambda daemon: daemon.PutOnCard(self._parts(card, wanted)))

    def _parts(self, card: str, hashes: list[str]) -> Iterator[CardSentPart]:
        for number, sha256 in enumerate(hashes, 1):
            self._observer.progress(f"sending file {number:,} of {len(hashes):,} to {card}")
            with open(self._paths[sha256], "rb") as file:
                for data in zstandard.ZstdCompressor().read_to_iter(file, write_size=_PART_BYTES):
                    yield CardSentPart(card=card, part=SentPart(sha256=sha256, data=data))


def _name_on_card(path: Path) -> bytes:
    """Returns the last part of the path. `.` has none, and so stands for what it holds."""
    return b"" if path == Path() else os.fsencode(os.path.basename(os.path.abspath(path)))


def _described(name: bytes, path: Path, state: os.stat_result) -> SentFile:
    if stat.S_ISDIR(state.st_mode):
        return SentFile(path=name)
    with open(path, "rb") as file:
        return SentFile(
            path=name,
            sha256=hashlib.file_digest(file, "sha256").hexdigest(),
            is_executable=bool(state.st_mode & stat.S_IXUSR),
            modified_ns=state.st_mtime_ns,
        )
