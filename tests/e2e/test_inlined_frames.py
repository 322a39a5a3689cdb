"""Lines and inlined frames from split DWARF and from Go's tables, beside other tools' answers."""

import json
import os
import random
import shutil
from contextlib import closing, suppress

import numpy as np
import pytest

from cardprof.common.errors import DamagedFile
from cardprof.host.search_settings import SearchSettings
from cardprof.results.result import new_search
from cardprof.symbols.dwarf import split
from cardprof.symbols.dwarf.gaps import DwarfGaps
from cardprof.symbols.dwarf.lines import LineFinder
from cardprof.symbols.dwarf.messages import Files
from cardprof.symbols.elf.elf_file import SHT_SYMTAB, ElfFile
from cardprof.symbols.elf.symbol_table import functions_of
from cardprof.symbols.go.function_table import FunctionTable
from cardprof.symbols.naming.demangle import demangle
from support import needs
from support.binaries import copied, tool
from support.damage import damaged
from support.product import assert_three_to_one

pytestmark = pytest.mark.slow


def some_addresses(program, count):
    chance, functions = random.Random(1), functions_of(ElfFile(program), SHT_SYMTAB).all()
    sizes = [function.end - function.start for function in functions]
    return [chance.randrange(f.start, f.end) for f in chance.choices(functions, sizes, k=count)]


def described(frames):
    """Each frame's file and line, and the names of the inlined ones."""
    places = [(os.path.basename(file), line) for _, file, line in frames if line]
    return places, [name for name, _, _ in frames[:-1]]


def by_llvm(program, addresses):
    arguments = ("--output-style=JSON", "--no-demangle", f"--obj={program}")
    answers = tool("llvm-symbolizer", *arguments, input="\n".join(map(hex, addresses)))
    return [
        described(
            [(demangle(f["FunctionName"].encode()), f["FileName"], f["Line"]) for f in frames]
        )
        for frames in (json.loads(answer)["Symbol"] for answer in answers.splitlines())
    ]


def as_llvm(chains):
    return [described([(f.function, f.file, f.line) for f in chain]) for chain in chains]


@pytest.mark.parametrize(("compiler", "packer"), [("g++", "dwp"), ("clang++-15", "llvm-dwp")])
@pytest.mark.parametrize("version", [4, 5])
def test_split_units_give_the_frames_of_whole_ones(tmp_path, compiler, packer, version):
    flags = (
        "-O2",
        f"-gdwarf-{version}",
        "-ffunction-sections",
        "-c",
        needs.PROGRAMS / "inlining.cpp",
    )
    tool(compiler, *flags, "-gsplit-dwarf", "-o", "first.o", cwd=tmp_path)
    tool(compiler, *flags, "-gsplit-dwarf", "-Dmain=other", "-o", "second.o", cwd=tmp_path)
    tool(compiler, "first.o", "second.o", "-o", program := tmp_path / "program", cwd=tmp_path)
    addresses = some_addresses(program, 400)
    expected = by_llvm(program, addresses)
    assert sum(bool(inlined) for _, inlined in expected) > 100

    def ours():
        with closing(LineFinder(new_search(SearchSettings(), tmp_path, tmp_path))) as finder:
            return as_llvm(finder.read(ElfFile(program), np.array(addresses, np.uint64)))

    assert ours() == expected
    if (packer, version) != ("dwp", 5):  # GNU's dwp cannot pack DWARF 5.
        tool(packer, "first.dwo", "second.dwo", "-o", "program.dwp", cwd=tmp_path)
        for unit in tmp_path.glob("*.dwo"):
            unit.unlink()
        assert ours() == expected


def test_split_units_are_searched_for_by_their_build_and_their_frames_stay(
    cardprof, compile_c, tmp_path
):
    source = """#include "spin.h"
    static inline __attribute__((always_inline)) void INNER(double ms) { SPIN(ms); }
    int main(void) { INNER(150); }"""
    compile_c(source, "-gsplit-dwarf", "-DINNER=of_another_build", name="program")
    (unit,) = tmp_path.glob("*.dwo")
    other = copied(unit, tmp_path / "other" / unit.name)
    program = compile_c(source, "-gsplit-dwarf", "-DINNER=inner", name="program")
    right = copied(unit, tmp_path / "right" / unit.name)
    other.replace(unit)
    result = cardprof.record("--", program)
    assert result.rows("report", "--inline")[0]["function"] == "main"
    assert f"was found for {unit.name}" in result.notes("report", "--inline")
    result.resolve("--search-dir", right.parent)
    shutil.rmtree(right.parent)
    shutil.rmtree(result.path / "index")
    assert result.rows("report", "--inline")[0]["function"] == "inner"


def test_a_damaged_split_unit_leaves_the_lines(compile_c, tmp_path):
    program = compile_c("three_to_one.c", "-gsplit-dwarf")
    (unit,) = tmp_path.glob("*.dwo")
    sound, addresses = unit.read_bytes(), some_addresses(program, 40)
    files = Files(os.fsencode(program))
    lines = [chain[0].line for chain in map(DwarfGaps(files).chain_at, addresses) if chain]
    assert lines
    for seed in range(60):
        unit.write_bytes(damaged(sound, seed))
        split._opened.cache_clear()
        chains = map(DwarfGaps(files).chain_at, addresses)
        assert [chain[0].line for chain in chains if chain] == lines, seed


@pytest.fixture(scope="module")
def build_go(tmp_path_factory):
    folder = tmp_path_factory.mktemp("go")

    def build(version, *flags):
        variables = os.environ | {"GOCACHE": str(folder / "cache"), "CGO_ENABLED": "0"}
        go, program = needs.fetched(version) / "bin/go", folder / "".join((version, *flags))
        plain = "-ldflags=-compressdwarf=false"
        if not program.exists():
            source = needs.PROGRAMS / "inlining.go"
            tool(str(go), "build", plain, *flags, "-o", program, source, env=variables)
            tool("strip", "-o", f"{program}.stripped", program)
        return program, program.with_name(f"{program.name}.stripped")

    return build


@pytest.mark.runtimes
@pytest.mark.parametrize(
    "build", [("go1.15",), ("go1.17", "-buildmode=pie"), ("go1.19",), ("go",)], ids="".join
)
def test_a_stripped_go_program_gives_the_frames_of_its_dwarf(build_go, build):
    program, stripped = build_go(*build)
    addresses = some_addresses(program, 1000)
    ours = as_llvm(map(FunctionTable.of(ElfFile(stripped)).chain, addresses))
    assert sum(bool(inlined) for _, inlined in ours) > 100
    # The padding after a function has no line in Go's table, and its DWARF omits some wrappers.
    pairs = [pair for pair in zip(ours, by_llvm(program, addresses), strict=True) if pair[0][0]]
    assert len(pairs) > 900 and sum(one != other for one, other in pairs) < 10


@pytest.mark.runtimes
def test_a_stripped_go_program_has_names_and_lines_in_every_table(cardprof, build_go):
    result = cardprof.record("--", build_go("go")[1])
    assert_three_to_one(result.by(), "main.heavy", "main.light", within=0.07)
    assert result.by("function", "--inline")["main.mix"] > 0.1
    assert {4, 8} <= {row["line"] for row in result.rows("annotate", "main.heavy")}


@pytest.mark.runtimes
def test_a_damaged_go_table_raises_nothing_else(build_go):
    program, stripped = build_go("go")
    addresses, table = some_addresses(program, 30), ElfFile(stripped).section(b".gopclntab")
    spots, readable = [(table.offset, 80), (table.offset, table.size)], 0
    for seed in range(100):
        with suppress(DamagedFile):
            file = ElfFile(stripped, damaged(stripped.read_bytes(), seed, spots))
            if functions := FunctionTable.of(file):
                functions.symbols.lookup(np.array(addresses, np.uint64))
                readable += sum(
                    bool(functions.chain(a) and functions.frame_size(a)) for a in addresses
                )
    assert readable > 100
