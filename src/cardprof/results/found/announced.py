"""Keeps copies of the jitdumps, perf maps and objects that search directories gave a result."""

import os
import shutil
from contextlib import suppress
from functools import cache

from cardprof.common.atomic import replacing
from cardprof.common.private import make_private_folder
from cardprof.proto.raw_pb2 import Announcement
from cardprof.results.index.index import Index
from cardprof.symbols.jit.saved import SavedFile, given_files, kept_files, kept_folder
from cardprof.symbols.search.candidates import Places


def not_yet_kept(index: Index, places: Places) -> list[SavedFile]:
    """Returns the search directories' files that concern this recording and have no copy yet."""
    if not (given := given_files(places)):
        return []
    kept = kept_files(places)
    pids = {thread.pid for thread in (*index.tasks, *index.summary.threads)}

    # In a container, a dump is named after a pid that the recording does not have.
    mapped_dumps = cache(places.result_files.mapped_dumps)
    return [
        file
        for file in given
        if not any(map(file.is_same_as, kept))
        and (
            file.way == Announcement.GDB
            or file.pid in pids
            or (file.way == Announcement.JITDUMP and file.name in mapped_dumps())
        )
    ]


def keep(files: list[SavedFile], places: Places) -> None:
    """Copies each file into a numbered folder, and removes the copies that it supersedes."""
    if not (files and (folder := kept_folder(places))):
        return
    earlier = kept_files(places)
    make_private_folder(folder)
    numbers = (int(name) for name in os.listdir(folder) if name.isdecimal())
    for number, file in enumerate(files, max(numbers, default=0) + 1):
        path = folder / str(number) / os.fsdecode(file.name)
        with open(file.path, "rb") as source, replacing(path) as copy:
            shutil.copyfileobj(source, copy)
        os.utime(path, ns=(file.changed_ns, file.changed_ns))
        for superseded in filter(file.supersedes, earlier):
            with suppress(FileNotFoundError):
                os.unlink(superseded.path)
