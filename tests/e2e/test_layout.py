"""Files of one build that keep the same code at different offsets, as `strip` can leave them."""

import struct
import subprocess
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cardprof.common.elf_identity import PT_LOAD, ElfHeaders, Segment
from cardprof.symbols.elf.binary import NO_ADDRESS, Binary
from cardprof.symbols.elf.layout import Span, mapped_spans
from cardprof.symbols.model import Kind, Module
from cardprof.symbols.search.search import Found
from support import needs
from support.binaries import copied, split_debug, tool
from support.perf import perf
from support.product import assert_three_to_one, wait_for

pytestmark = pytest.mark.slow

PAGE = 65536  # The largest.
TWO_SEGMENTS = """#include <fcntl.h>
    #include <stdint.h>
    #include <sys/mman.h>
    #include <unistd.h>
    #include "spin.h"
    APART void heavy(double ms) { SPIN(ms); __asm__("jmp 1f; .skip 0x30000, 0x90; 1:"); }
    __attribute__((section("far"))) APART void light(double ms) { SPIN(ms); }
    int main(int argc, char **argv) {
        void *page = (void *)((uintptr_t)heavy & -getpagesize());
        if (argc > 1) mprotect(page, 1, PROT_READ | PROT_WRITE | PROT_EXEC);
        if (argc > 2) {  // Waits for a recording to attach. With "hole", a page is no code.
            if (*argv[2] == 'h') mprotect(page + 0x10000, 1, PROT_READ);
            close(creat("ready", 0600));
            for (;;) heavy(30), light(10);
        }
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


def attached(cardprof, program, how):
    with subprocess.Popen([program, "patch", how], cwd=cardprof.folder) as process:
        try:
            wait_for((cardprof.folder / "ready").exists)
            return cardprof.record("--search-dir", "whole", "--pid", process.pid, "--duration", 1)
        finally:
            process.kill()


def test_moved_code_whose_mapping_was_split_has_its_names(cardprof, whole, tmp_path):
    program = with_code_moved(whole, tmp_path / "program")
    assert_three_to_one(attached(cardprof, program, "split").by(), within=0.08)


def test_a_mapping_with_a_hole_has_its_names_or_a_reason(cardprof, whole, tmp_path):
    unmoved = tmp_path / "unmoved"
    tool("strip", "-o", unmoved, whole)
    assert_three_to_one(attached(cardprof, unmoved, "hole").by(), within=0.08)
    (tmp_path / "ready").unlink()
    result = attached(cardprof, with_code_moved(whole, tmp_path / "program"), "hole")
    assert "heavy" not in result.by()
    assert any("`strip` can move code" in row["reason"] for row in result.rows("why"))


@pytest.mark.parametrize(
    ("mapped", "right"),
    [
        pytest.param({(0x2000, 0x1000), (0x3000, 0x7000)}, {0x2000}, id="split"),
        pytest.param({(0x2000, 0x1000), (0x4000, 0x6000)}, set(), id="with a hole"),
        pytest.param({(0x1000, 0x8000), (0x2000, 0x8000)}, set(), id="at two offsets"),
    ],
)
def test_a_segment_that_moved_by_a_page_is_not_read_from_its_old_place(mapped, right):
    """The found file has the segment at 0x1000. `right` has its offset, if that can be known."""
    file = SimpleNamespace(
        loaded=[Segment(PT_LOAD, 0x1000, 0x401000, 0x8000, 0x8000, True)],
        has_code=True,
        sections=[],
        size=0x20000,
    )
    binary = Binary(Module(Kind.FILE, mapped=mapped), Found([file]))
    assert binary.address(0x5000) == next((0x406000 - at for at in right), NO_ADDRESS)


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
