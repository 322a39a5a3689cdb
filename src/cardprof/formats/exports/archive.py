"""The whole result in a zip file, with every binary and source that its names and lines need."""

import zipfile
from pathlib import Path

from cardprof.analysis.notes.wording import some
from cardprof.analysis.profile import attachments
from cardprof.analysis.select.selection import Selection
from cardprof.common.errors import CardprofError
from cardprof.common.text import counted
from cardprof.formats import output
from cardprof.results import archive
from cardprof.results.layout import ATTACHED
from cardprof.results.raw import header_of
from cardprof.results.result import Result


def write(result: Result, _: Selection, path: Path, with_buffers: bool = False) -> list[str]:
    result.progress("collecting the binaries and sources for the archive")
    attached = attachments.of(result)
    with result.folder.locked(), output.created(path) as file:
        files = result.files()
        files |= {f"{ATTACHED}/{name}": source for name, source in attached.files.items()}
        with zipfile.ZipFile(file, "w", strict_timestamps=False) as packed:
            archive.pack(packed, result.folder.manifest, files, result.progress, with_buffers)
            size = sum(member.compress_size for member in packed.infolist())
            if problem := archive.over_limit(packed.infolist(), size):
                raise CardprofError(f"no archive was written, since none would open: {problem}")
    notes = []
    raw_paths = map(result.folder.raw, range(len(result.cards)))
    if any(path.exists() and header_of(path).save_launch for path in raw_paths):
        notes.append(
            "Any saved launch is in the archive, with the program's data."
            if with_buffers
            else "Any saved launch is left out, as it has private data. --with-buffers adds it."
        )
    if missing := attached.missing:
        listed = some(missing)
        notes.append(f"No file was found for {listed}; `cardprof resolve --search-dir` adds some.")
    return [
        *notes,
        f"Archived the result in {size / 1e6:,.1f} MB, with "
        f"{counted(len(attached.files) - attached.sources, 'file')} of code or symbols and "
        f"{counted(attached.sources, 'source file')}. `unzip -l` lists what you would share.",
    ]
