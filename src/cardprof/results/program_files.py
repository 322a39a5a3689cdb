"""Gives the source of an OpenCL program a name, where its runtime made one up."""

from collections import defaultdict

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from cardprof.symbols.dwarf.messages import Chain
from cardprof.symbols.dwarf.sources import PROGRAM, is_program
from cardprof.symbols.model import Function


def renamed(
    chains: list[Chain],
    chain_of_location: NDArray[np.uint32],
    functions: list[Function],
    function_of_location: NDArray[np.uint32],
) -> list[Chain]:
    """Returns the chains with `<program>` in the place of each temporary file of a kernel.

    Lines of several programs must not share a row, so each is then called after one of its kernels.
    """
    is_kernel = np.array([function.is_kernel for function in functions], bool)
    rows = np.flatnonzero(is_kernel[function_of_location])
    pairs = zip(function_of_location[rows].tolist(), chain_of_location[rows].tolist(), strict=True)
    kernels = defaultdict(set)
    for function, chain in set(pairs):
        for frame in chains[chain]:
            if is_program(frame.file):
                kernels[frame.file].add(functions[function].name)
    names = {file: f"<program of {min(in_file)}>" for file, in_file in kernels.items()}
    if len(set(names.values())) == 1:
        names = dict.fromkeys(names, PROGRAM)
    if not names:
        return chains
    return [tuple(replace(f, file=names.get(f.file, f.file)) for f in chain) for chain in chains]
