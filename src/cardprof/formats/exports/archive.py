"""The whole result in a zip file, with every binary and source that its names and lines need."""

import os
import zipfile
from collections.abc import Iterator
from pathlib import Path

import msgspec
from msgspec.structs import replace

from cardprof.analysis.notes import sentences
from cardprof.analysis.profile import attachments
from cardprof.analysis.select.selection import Selection
from cardprof.common.errors import CardprofError
from cardprof.common.text import counted
from cardprof.formats import output
from cardprof.results import archive
from cardprof.results.folder import ATTACHED, MANIFEST
from cardprof.results.result import Result


def _own_files(result: Result) -> Iterator[tuple[str, Path]]:
    """The index comes too: it has the names of binaries that are no longer to be found."""
    folder = result.folder
    for number, card in enumerate(result.cards):
        raw = (folder.raw(number), folder.clock(number))
        yield from ((f"raw/{path.name}", path) for path in raw if path.exists())
        for path in sorted(card.index.folder.rglob("*")):
            if path.is_file() and not path.is_relative_to(card.index.derived):
                yield f"index/{number}/{path.relative_to(card.index.folder)}", path


def _check_no_links(result: Result, files: dict[str, Path]) -> None:
    """A result from elsewhere could otherwise have any file of this machine sent back."""
    root = result.folder.path
    for path in (path for path in files.values() if path.is_relative_to(root)):
        if path.resolve() != root.resolve() / path.relative_to(root):
            raise CardprofError(f"{path} is a link; export a copy of the result made with cp -rL")


def write(result: Result, _: Selection, path: Path) -> list[str]:
    attached = attachments.of(result)
    manifest = replace(
        result.folder.manifest, search=archive.portable(result.folder.manifest.search)
    )
    with result.folder.locked(), output.created(path) as file:
        _check_no_links(result, files := dict(_own_files(result)))
        files |= {f"{ATTACHED}/{name}": own for name, own in attached.files.items()}
        with zipfile.ZipFile(file, "w", strict_timestamps=False) as packed:
            packed.writestr(MANIFEST, msgspec.json.format(msgspec.json.encode(manifest)) + b"\n")
            for name, own in files.items():
                is_packed = name.endswith(".chunks")
                method = zipfile.ZIP_STORED if is_packed else zipfile.ZIP_DEFLATED
                packed.write(own, os.fsencode(name).decode(errors="replace"), method, 1)
            size = sum(member.compress_size for member in packed.infolist())
            if problem := archive.over_limit(packed.infolist(), size):
                raise CardprofError(f"no archive was written, since none would open: {problem}")
    notes = sentences.on_losses(result)
    if missing := attached.missing:
        listed = sentences.some(missing)
        notes.append(f"No file was found for {listed}; `cardprof resolve --search-dir` adds some.")
    return [
        *notes,
        f"Archived the result in {size / 1e6:,.1f} MB, with "
        f"{counted(len(attached.files) - attached.sources, 'file')} of code or symbols and "
        f"{counted(attached.sources, 'source file')}. `unzip -l` lists what you would share.",
    ]
