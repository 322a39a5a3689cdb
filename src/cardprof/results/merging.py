"""Joins results into one, which has the cards of them all."""

import os
import secrets
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

from msgspec.structs import replace

from cardprof.common.errors import CardprofError
from cardprof.common.labels import RANK, TRIAL
from cardprof.common.private import make_private_folder, open_private
from cardprof.results.folder import FORMAT, Manifest, ResultFolder
from cardprof.results.layout import ATTACHED, FILES, FOUND, INDEX, RAW
from cardprof.results.result import Result


def merge(
    paths: Sequence[Path], output: Path, cache: Path, progress: Callable[[str], None]
) -> None:
    """Writes the joined result. The inputs are opened one at a time, and are left as they are."""
    if inside := [path for path in paths if output.resolve().is_relative_to(path.resolve())]:
        raise CardprofError(f"{output} would become part of {inside[0]}; choose another -o")
    with ResultFolder.claimed(output):
        merger = _Merger(output)
        for number, path in enumerate(paths, 1):
            progress(f"merging {number:,} of {len(paths):,}")
            with Result(path, cache) as result:
                merger.add(path, result)
        ResultFolder(output, merger.manifest).save()


class _Merger:
    def __init__(self, output: Path) -> None:
        self.manifest = Manifest(FORMAT, secrets.token_hex(8), [], is_on_wall_clocks=True)
        self._output = output
        self._origins: dict[object, Path] = {}  # Of each rank, and of each card's recording.
        self._names: set[str] = set()
        self._stored: dict[tuple[str, int], Path] = {}  # Unpacked binaries, by identity and size.

    def add(self, path: Path, result: Result) -> None:
        self._check(path, result)
        manifest, theirs, first = self.manifest, result.folder.manifest, len(self.manifest.cards)
        with result.folder.locked():
            for name, source in result.files().items():
                self._copy(source, _renumbered(name, first))
        attached = result.folder.path / ATTACHED
        for source in (each for each in attached.rglob("*") if each.is_file()):
            if source.resolve() == attached.resolve() / source.relative_to(attached):
                self._copy(source, source.relative_to(result.folder.path))
        for card in result.cards:
            name = card.entry.name
            if name == "local":
                name = card.index.summary.hostname or name
            unused = (name if n == 1 else f"{name}-{n}" for n in range(1, len(self._names) + 2))
            self._names.add(name := next(each for each in unused if each not in self._names))
            manifest.cards.append(replace(card.entry, name=name))
        manifest.job = manifest.job or theirs.job
        manifest.created = min(manifest.created, theirs.created)
        manifest.search = manifest.search.then(theirs.search)
        manifest.exit_status = manifest.exit_status or theirs.exit_status
        manifest.host_status = manifest.host_status or theirs.host_status
        manifest.samples += theirs.samples
        manifest.unnamed_samples += theirs.unnamed_samples

    def _check(self, path: Path, result: Result) -> None:
        if result.folder.running_ranks:
            raise CardprofError(f"{path} is still being recorded; wait for it to end")
        if (job := result.folder.manifest.job) and job != (self.manifest.job or job):
            raise CardprofError(
                f"{path} is of another job than those before it; `cardprof diff` compares two jobs"
            )
        summaries = [card.index.summary for card in result.cards]
        if any(TRIAL in summary.labels for summary in summaries):
            raise CardprofError(f"{path} is a sweep, whose trials have numbers of their own")
        ranks = {rank for summary in summaries for rank in summary.labels.get(RANK, ())}
        recordings = {(s.hostname, s.start_ns, s.rows) for s in summaries if s.events}
        for key in (*recordings, *sorted(ranks)):
            if other := self._origins.get(key):
                what = f"a rank {key}" if isinstance(key, str) else "the same recording"
                raise CardprofError(f"{other} and {path} both have {what}; give only one of them")
            self._origins[key] = path

    def _copy(self, source: Path, name: Path) -> None:
        target = self._output / name
        if target.exists() or name.suffix == ".clock":  # Those were timed by different hosts.
            return
        make_private_folder(target.parent)
        key = name.name, source.stat().st_size
        is_binary = name.parent.name == FILES and "kallsyms" not in name.name
        if is_binary and key in self._stored:
            os.link(self._stored[key], target)
            return
        with source.open("rb") as old, open_private(target, "xb") as new:
            shutil.copyfileobj(old, new)
        if is_binary:
            self._stored[key] = target


def _renumbered(name: str, first: int) -> Path:
    """Returns the place of one of a result's files, when its cards are numbered from `first`."""
    top, numbered, *rest = name.split("/")
    assert top in (RAW, INDEX, FOUND)
    number, dot, suffix = numbered.partition(".")
    return Path(top, f"{first + int(number)}{dot}{suffix}", *rest)
