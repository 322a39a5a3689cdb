"""The process that reads DWARF is given files that exist only in memory."""

import tempfile
from contextlib import closing

import numpy as np

from cardprof.host.search_settings import SearchSettings
from cardprof.results.result import new_search
from cardprof.symbols.dwarf.lines import LineFinder
from cardprof.symbols.elf.elf_file import SHT_SYMTAB, ElfFile
from cardprof.symbols.elf.symbol_table import functions_of
from support.binaries import SHARED, tool


def library_with_a_function_at(line, folder):
    (source := folder / "library.c").write_text(f"#line {line}\nint answer(void) {{ return 1; }}\n")
    tool("cc", "-g", *SHARED, source, "-o", path := folder / f"{line}.so")
    return path


def test_each_file_gets_its_lines_and_a_kill_would_leave_no_copy(tmp_path, monkeypatch):
    paths = {line: library_with_a_function_at(line, tmp_path) for line in (10, 20)}
    (temporary := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    with closing(LineFinder(new_search(SearchSettings(), tmp_path, tmp_path))) as finder:
        for line, is_in_memory in ((10, False), (20, True), (10, True), (20, False)):
            file = ElfFile(paths[line], paths[line].read_bytes() if is_in_memory else None)
            start = next(
                s.start for s in functions_of(file, SHT_SYMTAB).all() if s.name == b"answer"
            )
            ((frame,),) = finder.read(file, np.array([start], np.uint64))
            assert frame.line == line
            assert not list(temporary.iterdir())
