"""Finds the functions in which OpenMP and MPI wait by spinning on a CPU.

Distributions strip these libraries, so an unnamed function is known by its code or its caller.
"""

import re
from typing import TYPE_CHECKING

import numpy as np
from msgspec import structs

from cardprof.results.trace.arrays import Array, groups
from cardprof.symbols.model import Function

if TYPE_CHECKING:
    from cardprof.results.index.index import Index
    from cardprof.symbols.search.search import Search

OPENMP_LIBRARIES = r"lib(gomp|i?omp5?)"
MPI_LIBRARIES = r"lib(mpi|mpich|open-pal|open-rte|ucp|uct|fabric)|(lib)?mca_\w+"

_OPENMP, _MPI = (rf"({names})([-.].*)?" for names in (OPENMP_LIBRARIES, MPI_LIBRARIES))
_OPENMP_WAIT = (
    r"gomp_(team_)?barrier_wait|gomp_(mutex_lock|sem_wait|ptrlock_get)_slow|do_(spin|wait)"
    r"|__kmp_(wait_|\w+_barrier_(gather|release)|(fork|join)_barrier|yield|x86_pause)"
    r"|.*kmp_flag\w*<.*>::wait\("
)
_MPI_WAIT = (
    r"opal_(progress$|timer_\w+)|\w+_(component|worker|iface)_progress$|MPID\w*_[Pp]rogress"
    r"|ompi_(sync_wait_mt|request_default_wait|request_wait_completion)"
)
_POLLER = "opal_progress"  # Open MPI's loop, which calls each transport's function in turn.
# x86's pause, and Arm's yield and isb. A sample lands just after such a slow instruction.
_PAUSES = (b"\xf3\x90", b"\x3f\x20\x03\xd5", b"\xdf\x3f\x03\xd5")
_PAUSING_SHARE = 0.25  # Of a function's samples.


def mark(
    index: "Index", search: "Search", functions: list[Function], function_of_location: Array
) -> None:
    """Sets `is_spinning` on the functions that wait, in place."""
    modules = {function.module for function in functions}
    libraries = {name for name in modules if re.fullmatch(f"{_OPENMP}|{_MPI}", name)}
    is_candidate = np.array([function.module in libraries for function in functions], bool)
    if not is_candidate.any():
        return
    sampled = np.flatnonzero(is_candidate[function_of_location] & (index.self_samples > 0))
    polled = _polled(index, functions, function_of_location)
    for rows in groups(function_of_location[sampled]):
        number = function_of_location[sampled[rows[0]]]
        function = functions[number]
        is_unnamed = function.explanation >= 0
        if re.fullmatch(_MPI, function.module):
            spins = number in polled if is_unnamed else bool(re.match(_MPI_WAIT, function.name))
        elif is_unnamed:
            spins = _mostly_pauses(index, search, sampled[rows])
        else:
            spins = bool(re.match(_OPENMP_WAIT, function.name))
        if spins:
            functions[number] = structs.replace(function, is_spinning=True)


def _polled(index: "Index", functions: list[Function], function_of_location: Array) -> set[int]:
    """Returns, by number, the unnamed functions that Open MPI's loop calls, and their callees."""
    is_poller = np.array([function.name == _POLLER for function in functions], bool)
    if not is_poller.any():
        return set()
    labels, parents = index.nodes["label"], index.nodes["parent"]
    nodes = np.flatnonzero(parents[1:]) + 1  # The root has no location.
    callees, callers = (function_of_location[labels[some]] for some in (nodes, parents[nodes]))
    is_unnamed = np.array([function.explanation >= 0 for function in functions], bool)
    polled = callees[is_poller[callers] & is_unnamed[callees]]
    # The loop reads the clock through a second function.
    return {*polled.tolist(), *callees[np.isin(callers, polled)].tolist()}


def _mostly_pauses(index: "Index", search: "Search", locations: Array) -> bool:
    """Returns whether many samples of one function's locations follow a pause instruction."""
    from cardprof.symbols.code import machine_code  # Slow to import, and seldom needed.

    offsets, counts = index.locations["offset"][locations], index.self_samples[locations]
    module = index.modules[index.locations["module"][locations[0]]]
    code = machine_code.of_module(module, int(offsets[0]), search)
    paused = [code.read(at - 4, at).endswith(_PAUSES) for at in code.addresses(offsets).tolist()]
    return bool(counts[paused].sum() >= _PAUSING_SHARE * counts.sum())
