"""Instructions agree with objdump's, and damaged code still decodes."""

import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cardprof.analysis.code import flow
from cardprof.symbols.disassembly import disassemble
from cardprof.symbols.disassembly.instruction import SCALABLE, Flow, Trait
from cardprof.symbols.elf import elf_file
from cardprof.symbols.elf.elf_file import ElfFile
from support import needs
from support.binaries import tool

PREFIXES = {"x86_64": "x86_64-linux-gnu-", "aarch64": "aarch64-linux-gnu-"}
NUMPY_CORE = next(Path(np.__file__).parent.glob("_core/_multiarray_umath*.so"))
X86_PREFIX = re.compile(r"(lock|rep\w*|[cdefgs]s|data16|addr32|rex\S*|bnd|notrack|\{\w+\})$")
# One instruction under two names. Both sides are brought to the second.
SYNONYMS = [
    (r"movabs", "mov"),
    (r"(movs|stos|lods|scas|cmps)[bwq]|(stos|lods|scas)d", r"\1\2"),
    (r"b.hs", "b.cs"),
    (r"b.lo", "b.cc"),
    (r"([su])xtl", r"\1shll"),
]


def by_objdump(architecture, path):
    """Each instruction's address and mnemonic."""
    syntax = ["-Mintel"] if architecture == "x86_64" else []
    command = (PREFIXES[architecture] + "objdump", "-dz", "--no-show-raw-insn", *syntax, path)
    found = {}
    for address, text in re.findall(r"^ *([0-9a-f]+):\t(.*)", tool(*command), re.M):
        words = text.split()
        found[int(address, 16)] = next((w for w in words if not X86_PREFIX.match(w)), words[0])
    return found


def plain(mnemonic):
    for pattern, name in SYNONYMS:
        if match := re.fullmatch(pattern, mnemonic):
            return match.expand(name)
    return mnemonic


@pytest.mark.parametrize(
    ("architecture", "path"),
    [
        ("x86_64", "/usr/lib/x86_64-linux-gnu/libmvec.so.1"),
        *(
            pytest.param(*case, marks=pytest.mark.runtimes)
            for case in [
                ("x86_64", "/usr/lib/x86_64-linux-gnu/libc.so.6"),
                ("aarch64", "/usr/aarch64-linux-gnu/lib/libc.so.6"),
                ("x86_64", NUMPY_CORE),
            ]
        ),
    ],
    ids=["libmvec", "libc", "arm64 libc", "numpy"],
)
def test_boundaries_and_mnemonics_agree_with_objdump(architecture, path):
    needs.machine("x86_64")
    file, expected = ElfFile(needs.file(path)), by_objdump(architecture, path)
    ours = {
        instruction.address: instruction.mnemonic
        for section in file.sections
        if section.flags & elf_file.SHF_EXECUTE
        for instruction in disassemble(architecture, file.data(section), section.address)
    }
    assert len(ours) > 20_000
    assert not ours.keys() ^ expected.keys()
    pairs = {(ours[at], mnemonic) for at, mnemonic in expected.items()}
    pairs.discard(("movsd", "movs"))  # The string instruction, which has the name of an SSE one.
    assert not {pair for pair in pairs if plain(pair[0]) != plain(pair[1])}


def assembled(architecture, source, folder):
    (folder / "code.s").write_text(source + "\n")
    flags = ["-march=armv9-a+sme"] if architecture == "aarch64" else []
    tool(PREFIXES[architecture] + "as", *flags, "code.s", "-o", "code.o", cwd=folder)
    file = ElfFile(folder / "code.o")
    return disassemble(architecture, file.data(file.section(b".text")), 0)


KNOWN = {
    "x86_64": [
        ("vaddph zmm0, zmm1, zmm2", Trait.PACKED_FLOAT, 512),
        ("vdpbf16ps ymm0, ymm1, ymm2", Trait.PACKED_FLOAT, 256),
        ("tdpbf16ps tmm0, tmm1, tmm2", Trait.MATRIX, 0),
        ("vfmadd213ss xmm0, xmm1, xmm2", Trait.SCALAR_FLOAT, 0),
        ("vdivps zmm0{k1}, zmm1, zmm2", Trait.PACKED_FLOAT | Trait.DIVIDE | Trait.MASKED, 512),
        ("sqrtsd xmm0, xmm1", Trait.SCALAR_FLOAT | Trait.SQUARE_ROOT, 0),
        ("vrsqrt14ps zmm0, zmm1", Trait.PACKED_FLOAT, 512),
        ("vgatherqps ymm0{k1}, [rax+zmm1*4]", Trait.GATHER, 512),
        ("vpscatterdd [rax+zmm1*4]{k1}, zmm0", Trait.SCATTER, 512),
        ("vpminsd ymm0, ymm1, ymm2", 0, 256),
        ("prefetcht0 [rax]", Trait.PREFETCH, 0),
        ("idiv ecx", Trait.DIVIDE, 0),
    ],
    "aarch64": [
        ("fmla v0.4s, v1.4s, v2.4s", Trait.PACKED_FLOAT, 128),
        ("fadd v0.2s, v1.2s, v2.2s", Trait.PACKED_FLOAT, 64),
        ("fdiv d0, d1, d2", Trait.SCALAR_FLOAT | Trait.DIVIDE, 0),
        ("fsqrt z0.s, p0/m, z1.s", Trait.PACKED_FLOAT | Trait.SQUARE_ROOT, SCALABLE),
        ("ld1w {z0.s}, p0/z, [x0, z1.s, sxtw #2]", Trait.GATHER, SCALABLE),
        ("st1d {z0.d}, p0, [x0, z1.d]", Trait.SCATTER, SCALABLE),
        ("fmopa za0.s, p0/m, p1/m, z0.s, z1.s", Trait.MATRIX, SCALABLE),
        ("prfm pldl1keep, [x0]", Trait.PREFETCH, 0),
    ],
}


@pytest.mark.parametrize("architecture", KNOWN)
def test_instructions_get_their_traits(architecture, tmp_path):
    syntax = [".intel_syntax noprefix"] * (architecture == "x86_64")
    source = "\n".join(syntax + [text for text, _, _ in KNOWN[architecture]])
    decoded = assembled(architecture, source, tmp_path)
    assert [
        (instruction.mnemonic, instruction.traits, instruction.vector_bits)
        for instruction in decoded
    ] == [(text.split()[0], traits, bits) for text, traits, bits in KNOWN[architecture]]


@pytest.mark.parametrize(
    ("architecture", "bad", "good"),
    [("x86_64", b"\x06", b"\xc3"), ("aarch64", b"\xff" * 4, bytes.fromhex("c0035fd6"))],
)
def test_undecodable_bytes_show_as_bytes_and_decoding_goes_on(architecture, bad, good):
    first, second = disassemble(architecture, bad + good, 0x1000)
    assert (first.code, first.flow) == (bad, Flow.UNKNOWN)
    assert first.text.startswith(f".byte {bad[0]:#04x}")
    assert (second.address, second.mnemonic) == (0x1000 + len(bad), "ret")


@given(
    st.sampled_from([*PREFIXES, "riscv64"]),
    st.binary(max_size=200),
    st.sampled_from([0, 0x1000, 2**64 - 256]),
    st.sets(st.integers(0, 199), max_size=4),
)
def test_any_bytes_are_covered_once_and_cut_at_samples(architecture, code, address, offsets):
    starts = {address + offset for offset in offsets if offset < len(code)}
    instructions = disassemble(architecture, code, address, starts)
    assert b"".join(instruction.code for instruction in instructions) == code
    assert starts <= {instruction.address for instruction in instructions}
    blocks = flow.blocks_of(instructions)
    assert [row for block in blocks for row in block.rows] == list(range(len(instructions)))
    loops = flow.loops_of(instructions, blocks)
    assert all(set(loop.blocks) < set(loops[loop.parent].blocks) for loop in loops if loop.parent)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        # A jump backwards is not yet a loop.
        ("jmp 2f; 1: ret; 2: jmp 1b", []),
        ("1: inc %eax; 2: dec %ecx; jne 2b; dec %edx; jne 1b; ret", [([0, 1, 2], 1), ([1], 2)]),
        # It has two entries.
        ("je 2f; 1: inc %eax; 2: dec %ecx; jne 1b; ret", [([1, 2], 1)]),
        # An interpreter's, through a table and past padding.
        ("1: jmp *%rax; nop; inc %eax; jmp 1b; ret", [([0, 2], 1)]),
    ],
)
def test_loops_and_their_depths(source, expected, tmp_path):
    instructions = assembled("x86_64", source, tmp_path)
    loops = flow.loops_of(instructions, flow.blocks_of(instructions))
    assert [(loop.blocks, loop.depth) for loop in loops] == expected
