"""Functions, lines and inlined frames of real libraries, beside llvm-symbolizer's."""

import json
import os
import random
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest

from cardprof.host.search_settings import SearchSettings
from cardprof.results.result import new_search
from cardprof.symbols.dwarf.lines import LineFinder
from cardprof.symbols.elf.elf_file import ElfFile
from cardprof.symbols.model import Kind, Module
from cardprof.symbols.naming.demangle import demangle
from cardprof.symbols.naming.namer import Namer
from support import needs
from support.binaries import tool

ADDRESSES = 5000
SYSTEM = Path(f"/usr/lib/{os.uname().machine}-linux-gnu")


@pytest.mark.runtimes
@pytest.mark.parametrize("name", ["libc.so.6", "debug/libstdc++.so.6", "libpython3.11.so.1.0"])
def test_agreement(tmp_path, name):
    file = ElfFile(needs.file(SYSTEM / name).resolve())
    text = file.section(b".text")
    module = Module(Kind.FILE, os.fsencode(file.path), file.identity)
    search = new_search(SearchSettings(), tmp_path, tmp_path)
    debug = next((f for f in search.find(module, with_dwarf=True).files if f.has_dwarf), None)
    debug = debug or needs.missing(f"the debug file of {name}")

    functions, starts = [], defaultdict(set)
    for line in tool("nm", "-S", "--defined-only", debug.path).splitlines():
        if len(fields := line.split()) < 3:
            continue
        start, *size, kind, symbol = fields
        starts[demangle(symbol.partition("@")[0].encode())].add(start := int(start, 16))
        if size and kind in "tTWi" and 0 <= start - text.address < text.size:
            functions.append(range(start, start + int(size[0], 16)))
    chance = random.Random(1)
    addresses = [
        chance.choice(f) for f in chance.choices(functions, list(map(len, functions)), k=ADDRESSES)
    ]
    offsets = np.array(addresses, np.uint64) - np.uint64(text.address - text.offset)

    arguments = ("--output-style=JSON", "--no-demangle", f"--obj={debug.path}")
    answers = tool("llvm-symbolizer", *arguments, input="\n".join(map(hex, addresses)))
    finder = LineFinder(search)
    ours = zip(
        Namer(search).functions(module, offsets), finder.chains(module, offsets), strict=True
    )
    finder.close()
    differing = []
    for address, (function, chain), answer in zip(
        addresses, ours, answers.splitlines(), strict=True
    ):
        frames = json.loads(answer)["Symbol"]
        names = [demangle(frame["FunctionName"].partition("@")[0].encode()) for frame in frames]
        places = [(os.path.basename(frame["FileName"]), frame["Line"]) for frame in frames]
        own_places = [(os.path.basename(frame.file), frame.line) for frame in chain]
        is_alias = all(starts[names[-1]] & starts[each] for each in function.name.split(" or "))
        same_places = own_places == places or (not chain and places[0][1] == 0 and len(places) == 1)
        if not (
            is_alias and same_places and [frame.function for frame in chain[:-1]] == names[:-1]
        ):
            differing.append((hex(address), function.name, chain, names, places))
    print(f"{name}: {1 - len(differing) / ADDRESSES:.2%} agree")
    assert len(differing) <= ADDRESSES * 0.002, "\n".join(map(str, differing[:8]))
