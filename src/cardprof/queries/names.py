"""Samples without a name: `why` explains them, and `resolve` looks for their names again."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from cardprof.analysis.profile.changes import Tally, changes, unhelpful
from cardprof.analysis.profile.why import why
from cardprof.analysis.table import Table
from cardprof.common.errors import CardprofError, UsageError
from cardprof.host.home import Home
from cardprof.host.search_settings import SearchDir, SearchSettings
from cardprof.host.store_terms import check_installed
from cardprof.queries import options
from cardprof.queries.request import FilteredRequest, ResultRequest
from cardprof.results.result import Result


@dataclass(frozen=True, kw_only=True)
class Why(FilteredRequest):
    """Say why samples have no name, and what would give them one."""

    needs_no_times = True

    def table(self, result: Result) -> Table:
        return why(result, self.selection)


@dataclass(frozen=True, kw_only=True)
class Resolve(ResultRequest):
    """Look for the names of a result or a store again, and show what changed."""

    changes_result = takes_stores = True

    search_dir: tuple[str, ...] = options.texts(
        "[KIND=]DIR",
        "Look in this folder for binaries, debug files and sources. KIND limits it to firmware, "
        "runtime, dynamic or source files. The flag may be repeated.",
    )
    assume: tuple[Path, ...] = options.parsed(
        "FILE",
        Path,
        "Take this program or library to be the one that ran, where the recording has no build id "
        "for it. It must fit the recorded mappings, and every table then says that it is assumed. "
        "The flag may be repeated.",
        default=(),
        repeats=True,
        is_file=True,
    )
    config: Path | None = options.file("Read this configuration file instead of the default one.")
    reset_search_dirs: bool = options.switch(
        "Forget the directories and the assumed files that the result remembers, and the names "
        "that were found in them."
    )

    remove_search_dir: tuple[str, ...] = options.texts(
        "[KIND=]DIR",
        "Stop searching this folder, as `info` spells it. The names that were found in it are "
        "kept. The flag may be repeated.",
    )

    def of_store(self, url: str, progress: Callable[[str], None]) -> Table:
        from cardprof.host.settings import Settings

        if self.assume or self.reset_search_dirs or self.remove_search_dir:
            raise UsageError("a store remembers no search; give only --search-dir or --config")
        check_installed()
        from cardprof.store.resolving import resolve

        given, home = SearchSettings(tuple(map(SearchDir.parse, self.search_dir))), Home.of_user()
        search = given.then(Settings.read(home, self.config).search)
        return resolve(url, search, home.cache, progress)

    def table(self, result: Result) -> Table:
        from cardprof.host.settings import Settings  # Only now, so that `why` starts quickly.
        from cardprof.results import assumptions

        assumed = tuple(assumptions.assume(result, file) for file in self.assume)
        earlier = () if self.reset_search_dirs else result.folder.manifest.search.assumed
        assumptions.check_consistent(earlier + assumed)
        given = SearchSettings(tuple(map(SearchDir.parse, self.search_dir)), assumed=assumed)
        configured = Settings.read(Home.of_user(), self.config).search
        before = Tally.of(result)
        removed = [_remembered(result, typed) for typed in self.remove_search_dir]
        result.resolve(given.then(configured), self.reset_search_dirs, removed)
        table = changes(result, before)
        table.notes[:0] = [
            f"{folder} is still searched, since the configuration names it."
            if folder in configured.dirs
            else f"{folder} is no longer searched. The names that were found in it are kept."
            for folder in removed
        ]
        if not table.rows:
            table.notes[:0] = unhelpful(result, given.dirs)
        table.notes[:0] = [
            f"{folder.path} is gone. The names that were found in it are kept; "
            "--reset-search-dirs forgets the folder and those names."
            for folder in result.folder.manifest.search.dirs
            if not os.path.isdir(folder.path)
        ]
        if result.folder.archive:
            table.notes.append(
                "The archive itself is unchanged, and these names are only in this machine's "
                "cache. To keep them, export it again."
            )
        return table


def _remembered(result: Result, typed: str) -> SearchDir:
    """Returns the result's search directory that was typed, which need not exist any more."""
    known = result.folder.manifest.search.dirs
    for folder in known:
        if typed == str(folder) or os.path.abspath(os.path.expanduser(typed)) == folder.path:
            return folder
    listed = ", ".join(map(str, known)) or "none"
    raise CardprofError(f"{typed} is no search directory of this result, which has {listed}")
