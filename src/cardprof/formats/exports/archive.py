"""The whole result in a zip file, with every binary and source that its names and lines need."""

import os
import zipfile
from pathlib import Path

from msgspec.structs import replace

from cardprof.analysis.notes import sentences
from cardprof.analysis.profile import attachments
from cardprof.analysis.select.selection import Selection
from cardprof.common.errors import CardprofError
from cardprof.common.text import counted
from cardprof.formats import output
from cardprof.results import archive
from cardprof.results.layout import ATTACHED, MANIFEST
from cardprof.results.result import Result


def write(result: Result, _: Selection, path: Path) -> list[str]:
    attached = attachments.of(result)
    manifest = replace(
        result.folder.manifest, search=archive.portable(result.folder.manifest.search)
    )
    with result.folder.locked(), output.created(path) as file:
        files = result.files()
        files |= {f"{ATTACHED}/{name}": source for name, source in attached.files.items()}
        with zipfile.ZipFile(file, "w", strict_timestamps=False) as packed:
            packed.writestr(MANIFEST, manifest.as_json())
            for name, source in files.items():
                is_packed = name.endswith(".chunks")
                method = zipfile.ZIP_STORED if is_packed else zipfile.ZIP_DEFLATED
                packed.write(source, os.fsencode(name).decode(errors="replace"), method, 1)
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
