"""Rules that are worked out from machine code agree with the compiler's own unwind tables."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cardprof.symbols.disassembly import disassemble
from cardprof.symbols.elf.elf_file import ElfFile
from cardprof.symbols.unwind.code_reader import CodeReader
from cardprof.symbols.unwind.frame_table import FrameTable
from cardprof.symbols.unwind.returns import Call
from cardprof.symbols.unwind.rules import Rules, can_apply
from support import needs
from support.binaries import tool

COMPILERS = {"x86_64": "x86_64-linux-gnu-gcc", "aarch64": "aarch64-linux-gnu-gcc"}


def reader_of(architecture, code):
    """Returns a reader that is told of no table."""
    return CodeReader(
        architecture, lambda at, size: code[at : at + size], len(code), lambda _: None, False
    )


@pytest.mark.parametrize("architecture", COMPILERS)
def test_inferred_rules_and_calls_are_those_of_the_tables(architecture, tmp_path):
    source = needs.ROOT / "src/cardprof/results/decode/c/rings.c"
    flags = ("-O2", "-fomit-frame-pointer", "-shared", "-fPIC", "-D_GNU_SOURCE")
    tool(needs.tool(COMPILERS[architecture]), *flags, source, "-o", tmp_path / "code.so")
    file = ElfFile(tmp_path / "code.so")
    table, text = next(FrameTable.all_of(file)), file.section(b".text")
    assert text.address == text.offset
    reader, compared = reader_of(architecture, file.read(0, file.size)), 0
    for instruction in disassemble(architecture, file.data(text), text.address):
        entry = table.covering(at := instruction.address)
        if not entry or "nop" in instruction.text or instruction.code == b"\x66\x90":
            continue
        if instruction.mnemonic in ("call", "bl", "blr"):
            assert reader.reading(at + len(instruction.code) - 1, True, True).call != Call.NONE
        wanted, found = Rules(entry).at(at), reader.reading(at, False, False).rule
        assert found.cfa == wanted.cfa, instruction
        # Just after it is saved or restored, a register is in two places, and either will do.
        ours, theirs = dict(found.saves), dict(wanted.saves)
        assert all(ours[n] == theirs[n] for n in ours.keys() & theirs.keys()), instruction
        compared += 1
    assert compared > 100


@given(st.sampled_from(list(COMPILERS)), st.binary(min_size=1, max_size=200), st.booleans())
def test_any_bytes_give_a_rule_that_can_be_applied_or_none(architecture, code, is_return):
    ending = b"\xc3" if architecture == "x86_64" else bytes.fromhex("c0035fd6")
    reader = reader_of(architecture, code + ending * 4)
    for offset in range(len(code)):
        rule = reader.reading(offset, is_return, False).rule
        assert rule is None or can_apply(rule)
