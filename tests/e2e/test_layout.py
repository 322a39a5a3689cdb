"""Files of one build that keep the same code at different offsets, as `strip` can leave them."""

import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cardprof.common.elf_identity import PT_LOAD, ElfHeaders, Segment
from cardprof.symbols.elf.layout import Span, mapped_spans
from support import needs
from support.binaries import copied, split_debug, tool
from support.perf import perf
from support.product import assert_three_to_one

pytestmark = pytest.mark.slow

PAGE = 65536  # The largest.
TWO_SEGMENTS = """#include <stdint.h>
    #include <sys/mman.h>
    #include <unistd.h>
    #include "spin.h"
    APART void heavy(double ms) { SPIN(ms); __asm__(".skip 0x30000, 0x90"); }
    __attribute__((section("far"))) APART void light(double ms) { SPIN(ms); }
    int main(int argc, char **argv) {
        void *page = (void *)((uintptr_t)heavy & -getpagesize());
        if (argc > 1) mprotect(page, 1, PROT_READ | PROT_WRITE | PROT_EXEC);
        heavy(300), light(100);
    }"""


@pytest.fixture(params=["-pie", "-no-pie"])
def whole(request, compile_c):
    needs.machine("x86_64")
    flags = request.param, "-g", "-Wl,--section-start=far=0x800000"
    return compile_c(TWO_SEGMENTS, *flags, name="whole/program")


def with_code_moved(program, path):
    """A stripped copy that runs alike, with its executable segments at its end."""
    tool("strip", "-o", path, program)
    image = bytearray(path.read_bytes())
    headers = ElfHeaders(lambda size, at: bytes(image[at : at + size]))
    segments_at, sections_at = struct.unpack_from("<QQ", image, 32)
    sections = headers.sections()
    for n, segment in enumerate(headers.segments()):
        if segment.type == PT_LOAD and segment.executable:
            old = slice(segment.offset, segment.offset + segment.file_size)
            image += bytes((segment.offset - len(image)) % PAGE)
            struct.pack_into("<Q", image, segments_at + 56 * n + 8, len(image))
            for k, section in enumerate(sections):
                if old.start <= section.offset < old.stop:
                    moved = section.offset - old.start + len(image)
                    struct.pack_into("<Q", image, sections_at + 64 * k + 24, moved)
            image += image[old]
            image[old] = bytes(segment.file_size)
    path.write_bytes(image)
    return path


def test_the_unstripped_original_names_code_that_was_moved(cardprof, whole, tmp_path):
    program = with_code_moved(whole, tmp_path / "program")
    result = cardprof.record("--search-dir", "whole", "--call-graph", "dwarf", "--", program)
    assert_three_to_one(result.by())
    assert result.by(measure="total_share")["main"] > 0.9
    original = cardprof.record("--", whole)
    moved, unmoved = (
        [(row["address"], row["instruction"]) for row in r.rows("annotate", "light")]
        for r in (result, original)
    )
    assert moved == unmoved != []


def test_both_files_run_in_one_session(cardprof, whole, tmp_path):
    program = with_code_moved(whole, tmp_path / "program")
    script = f"{program}; {whole}"
    assert_three_to_one(cardprof.record("--search-dir", "whole", "--", "sh", "-c", script).by())


@pytest.mark.parametrize("only_debug", [False, True])
def test_an_import_without_the_file_that_ran(cardprof, whole, tmp_path, only_debug):
    program = with_code_moved(whole, tmp_path / "program")
    sampling = "-N", "--buildid-mmap", "-e", "cpu-clock", "-F", 1000
    perf(tmp_path, "record", "-o", "perf.data", *sampling, "--", program)
    if only_debug:
        split_debug(whole, tmp_path / "symbols/debug")
    else:
        copied(whole, tmp_path / "symbols/program")
    program.unlink()
    assert_three_to_one(cardprof.import_("perf.data", "--search-dir", "symbols").by())


def test_a_page_that_is_protected_anew_is_not_taken_for_a_small_segment(cardprof, whole):
    assert_three_to_one(cardprof.record("--", whole, "patch").by())


@given(
    st.sampled_from([4096, 16384, 65536]),
    st.lists(st.tuples(st.integers(1, 4), st.integers(0, 3)), min_size=1, max_size=6),
)
def test_each_mapping_finds_its_segment(page, sizes_and_gaps):
    segments, spans, offset = [], set(), 0
    for n, (pages, gap) in enumerate(sizes_and_gaps):
        address, offset = (n + 1) << 24, offset + gap * page
        segments.append(Segment(PT_LOAD, 0, address + 16, 0, pages * page - 32, True))
        spans.add(Span(offset, pages * page, address))
        offset += pages * page
    assert set(mapped_spans(segments, {span[:2] for span in spans})) == spans
