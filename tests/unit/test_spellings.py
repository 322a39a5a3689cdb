"""The names that symbols are shown by and answer to, and the lines of each writer's jitdump."""

import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cardprof.analysis.diff.diff_names import lasting_name
from cardprof.symbols.elf import references
from cardprof.symbols.elf.elf_file import SHT_SYMTAB, ElfFile
from cardprof.symbols.elf.symbol_table import functions_of
from cardprof.symbols.jit.events import ReaderContext, Window
from cardprof.symbols.jit.jitdump import JitdumpReader, lines_of
from cardprof.symbols.naming.demangle import demangle
from cardprof.symbols.naming.spellings import names_of


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        *(
            (f"f.{suffix}", "f")
            for suffix in ("llvm.123", "constprop.0.isra.0", "part.1.cold", "2")
        ),
        *((f"f.{suffix}", "f") for suffix in ("lto_priv.0", "__uniq.99.llvm.1", "specialized.1")),
        *((f"f.{suffix}", "f") for suffix in ("avx2.0", "arch_haswell", "default", "abi0")),
        ("_Z1fi.llvm.123", "f(int)"),
        ("_ZN12_GLOBAL__N_11fEi.isra.0", "(anonymous namespace)::f"),
        ("_ZN1sclEi", "s::operator()"),
        ("__m_MOD_solve.constprop.0", "m::solve"),
        ("__m_MOD_solve", "__m_MOD_solve"),
        ("_Z1fi._omp_fn.2.cold", "f"),
    ],
)
def test_a_function_answers_to_the_name_in_its_source(symbol, name):
    assert name in names_of(demangle(symbol.encode()))


@pytest.mark.parametrize("symbol", ["main.work", "main.(*T).run", "mainly", "main_1"])
def test_a_function_does_not_answer_to_a_part_of_its_name(symbol):
    assert names_of(demangle(symbol.encode())) == (symbol,)


@pytest.mark.parametrize(
    ("symbol", "shown"),
    [
        ("__m_MOD_solve", "m::solve"),
        ("__m.part_MOD_solve", "m::part::solve"),
        ("_QMmPsolve", "m::solve"),
        ("_QMmFsolvePinner", "m::solve::inner"),
        ("main._omp_fn.3", "main (OpenMP region 3)"),
        ("_Z1fi.omp_outlined.2", "f(int) (OpenMP region 2)"),
        ("main.omp_outlined_debug__.omp_outlined.1", "main (OpenMP region 1)"),
        ("_QMmPsolve..omp_par", "m::solve (OpenMP region 0)"),
        ("__kmp_fork_call", "__kmp_fork_call"),
    ],
)
def test_fortran_and_openmp_are_shown_as_in_the_source(symbol, shown):
    assert demangle(symbol.encode()) == shown


def test_a_region_that_moved_to_another_line_is_compared_with_itself():
    assert len({lasting_name(f"f (OpenMP region 1, line {line})") for line in (5, 9)}) == 1


@given(
    st.lists(
        st.sampled_from(
            [
                b"_Q",
                b"M",
                b"P",
                b"__",
                b"_MOD_",
                b".omp_outlined",
                b"._omp_fn",
                b".",
                b"1",
                b"f",
                b"\xff",
                b"(",
                b" or ",
            ]
        ),
        min_size=1,
    )
)
def test_every_symbol_answers_to_the_name_that_it_is_shown_by(parts):
    shown = demangle(b"".join(parts))
    assert names_of(shown)[0] == shown


@pytest.mark.parametrize("compiler", ["cc", "aarch64-linux-gnu-gcc"])
def test_the_function_that_takes_anothers_address_is_found(compile_c, compiler):
    source = """#include <stdlib.h>
    static void region(void) {}
    int parent(void) { return atexit(region); }
    int main(void) {}"""
    file = ElfFile(compile_c(source, compiler=compiler))
    symbols = {symbol.name: symbol for symbol in functions_of(file, SHT_SYMTAB).all()}
    (use,) = references.nearby(file, symbols[b"region"].start)
    assert symbols[b"parent"].start <= use < symbols[b"parent"].end


@pytest.mark.parametrize(
    ("padding", "written", "meant"),
    [
        pytest.param(0xDEADBEEF, [90, 64], [26, 0], id="V8 and Dart"),
        pytest.param(0, [64, 64], [0, 0], id="LLVM"),
        pytest.param(0, [90, 200], [90, 200], id="the specification, after a long prologue"),
        pytest.param(0, [64, 12, 64], [64, 12, 64], id="the specification, at 64 by chance"),
    ],
)
def test_a_jitdumps_lines_are_where_its_writer_meant(padding, written, meant):
    dump = struct.pack("<6I2Q", 0x4A695444, 1, 40, 62, padding, 1, 0, 0)
    for index, offset in enumerate(written, 1):
        start = index << 12
        lines = struct.pack("<3Q2i", start, 1, start + offset, 7, 0) + b"file\0"
        load = struct.pack("<2I4Q", 1, 1, start, start, 256, index) + b"name\0"
        for kind, body in (2, lines), (0, load):
            dump += struct.pack("<IIQ", kind, 16 + len(body), index) + body
    reader = JitdumpReader(ReaderContext(lambda image: "", lambda stamp, *_: stamp))
    events = list(reader.feed(dump, Window(0, 1)))
    assert [lines_of(event.load)[0][0] for event in events] == meant
