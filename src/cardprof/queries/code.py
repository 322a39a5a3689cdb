"""A function's assembly and source: the tables of `annotate`."""

import math
import os
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from cardprof.analysis.code import annotation, tables
from cardprof.analysis.code.annotation import Annotation
from cardprof.analysis.code.part import Lines
from cardprof.analysis.table import Table
from cardprof.common.errors import UsageError
from cardprof.host.home import Home
from cardprof.host.search_settings import SearchDir, SearchSettings
from cardprof.queries import options
from cardprof.queries.request import FileRequest, ProfileRequest, Request
from cardprof.results.result import Result, new_search


@dataclass(kw_only=True)
class ListingTable(Table):
    """A table that keeps the listings behind its rows, from which the text is laid out."""

    annotation: Annotation


@dataclass(frozen=True, kw_only=True)
class CodeRequest(Request):
    """What `annotate` takes for a result and for a saved binary alike."""

    name: str | None = options.text("FUNCTION", "The function or kernel.", is_operand=True)
    all_kernels: bool = options.switch(
        "Show every kernel that was built, whether or not it ran, instead of one FUNCTION."
    )
    ir: bool = options.switch("Show the kernel's LLVM IR, SPIR-V or PTX instead of its assembly.")
    view: str = options.choice(
        tuple(tables.VIEWS),
        "mixed",
        "Choose what to show. The default, mixed, is the assembly with its source lines.",
    )
    lines: Lines | None = options.parsed(
        "[FILE:]A:B",
        Lines.parse,
        "Show only the code of the source lines A to B, and its share of the samples.",
    )
    build: int | None = options.number(
        "N", int, 1, math.inf, "Show only build N of a kernel that was compiled several times."
    )
    search_dir: tuple[str, ...] = options.texts(
        "[KIND=]DIR",
        "Also look in this folder for binaries and sources, without adding it to the result. "
        "source=PREFIX=DIR reads from DIR the sources that were compiled under PREFIX. The flag "
        "may be repeated.",
    )
    source: Path | None = options.file(
        "Read the OpenCL program's source from this file, if it was not recorded.", must_exist=True
    )

    def __post_init__(self) -> None:
        if (self.name is None) != self.all_kernels:
            raise UsageError("give RESULT or --binary FILE, and FUNCTION or --all-kernels")
        if self.ir and self.lines:
            raise UsageError("--ir does not go with --lines")
        if self.ir and self.view not in ("mixed", "builds"):
            raise UsageError(f"--ir does not go with --view {self.view}")

    def _search(self) -> SearchSettings:
        return SearchSettings(tuple(map(SearchDir.parse, self.search_dir)))

    def _table(self, found: Annotation, top: int | None) -> ListingTable:
        found.keep_build(self.build)
        table = found.table(self.view, self.lines, top, with_headers=self.all_kernels)
        return ListingTable(
            table.columns, table.rows, table.notes, table.failures, annotation=found
        )


@dataclass(frozen=True, kw_only=True)
class Annotate(CodeRequest, ProfileRequest):
    """Show a function's assembly and source, with their samples."""

    def table(self, result: Result) -> Table:
        manifest, remembered = result.folder.manifest, result.folder.manifest.search
        manifest.search = self._search().then(remembered)
        try:
            if self.name is None:
                found = annotation.of_all_kernels(result, self.selection, self.ir, self.source)
            else:
                found = annotation.of_function(
                    result, self.selection, self.name, None, self.ir, self.source
                )
        finally:
            manifest.search = remembered  # The viewer asks the same result again.
        return self._table(found, self.top)


@dataclass(frozen=True, kw_only=True)
class AnnotateBinary(CodeRequest, FileRequest):
    """Show the assembly in a saved program binary."""

    binary: Path = options.file(
        "Read the code from this saved program binary instead of from a RESULT."
    )

    def table(self) -> Table:
        with closing(new_search(self._search(), Path(os.devnull), Home.of_user().cache)) as search:
            found = annotation.of_binary(self.binary, search, self.name, self.ir, self.source)
        return self._table(found, self.top)
