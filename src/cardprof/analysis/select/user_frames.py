"""Finds the user's own frame in a stack: the innermost one that is not in installed code."""

import re
from dataclasses import dataclass
from functools import cache

import numpy as np

from cardprof.analysis.profile.categories import APPLICATION, category_of
from cardprof.analysis.select.keys import NO_LINE
from cardprof.common import vendors
from cardprof.common.text import text
from cardprof.results.python.codes import UNKNOWN_FRAMES
from cardprof.results.result import Card
from cardprof.results.trace.arrays import Array
from cardprof.results.trace.records import Purpose
from cardprof.symbols.model import Function, Kind, Module, SourceFrame

# How much a frame looks like the user's. A program that is itself an installed Python package has
# only frames of packages. Code from a string is the user's under `python -c`, but libraries run
# such code too. Where Python frames are missing, the user's may be among them, so their mark
# outranks both.
_NOT, _OF_A_PACKAGE, _OF_A_STRING, _MISSING, _USERS = range(5)

_PACKAGE = re.compile(r"/(site|dist)-packages/")
_STANDARD_OR_GENERATED = re.compile(
    r"/lib(64)?/python3[.\dt]*(/|\.zip)|/torchinductor_[^/]*/"
    r"|^<(?!(string|stdin|python-input-\d+|ipython-input-.*)>$)"
)
_INSTALLED_HEADER = re.compile(r"^/(usr|opt|nix/store)/(.*/)?include/|/include/c\+\+/|^/rustc/")
_INSTALLED_LIBRARY = re.compile(
    r"(^/(usr/|lib|nix/store/)|^/opt/.*/lib|/(\w*conda\w*|\w*mamba\w*|miniforge\w*|envs)/.*lib/)"
    r".*\.so\b"
)
# What a compiler or a statically linked runtime puts between a program and its driver.
_GLUE = re.compile("|".join(["_start$", *(vendor.linked_functions for vendor in vendors.every())]))
_GENERATED_LIBRARY = re.compile(r"/torchinductor_[^/]*/|/__triton_launcher[^/]*$")


@dataclass(frozen=True)
class UserFrame:
    """The place in the user's code that a stack went through last."""

    function: Function  # It may be one that was inlined.
    source: SourceFrame  # NO_LINE if the code has no lines.


def user_frames(
    card: Card, nodes: Array, reads_lines: bool = True
) -> tuple[Array, list[UserFrame | None]]:
    """Returns a number for each of these stacks, and the user's frame that each number stands for.

    It skips installed packages, the standard library, system libraries and their headers. The
    number 0 stands for None: the stack has no other frame. The first use of the card's lines may be
    slow. Without `reads_lines`, only Python's frames have a line, and no header is skipped.
    """
    parents, labels = card.index.nodes["parent"], card.index.nodes["label"]
    ranks, found = np.full(len(card.index.locations), -1, np.int8), {}
    stubs = _host_stubs(card.whole)
    stacks, places = np.unique(nodes, return_inverse=True)
    best, best_ranks = np.full(len(stacks), -1), np.full(len(stacks), _NOT)
    at, seeking = stacks.copy(), np.flatnonzero(stacks)
    while len(seeking):
        locations = labels[at[seeking]]
        for location in np.unique(locations[ranks[locations] < 0]).tolist():
            ranks[location], found[location] = _judged(card.whole, location, reads_lines, stubs)
        is_better = ranks[locations] > best_ranks[seeking]
        best[seeking[is_better]] = locations[is_better]
        best_ranks[seeking[is_better]] = ranks[locations[is_better]]
        at[seeking] = parents[at[seeking]]
        seeking = seeking[(at[seeking] > 0) & (best_ranks[seeking] < _USERS)]
    numbers: dict[UserFrame | None, int] = {None: 0}
    of_stack = [numbers.setdefault(found.get(n), len(numbers)) for n in best.tolist()]
    return np.array(of_stack, np.int64)[places], list(numbers)


def _host_stubs(card: Card) -> set[str]:
    """Returns the bare names of the host's functions that only launch a kernel.

    A GPU's compiler gives each kernel such a namesake.
    """
    trace = card.index.trace
    if not trace.lists.gpus:
        return set()
    commands = trace.sums("commands")
    names = np.unique(commands["name"][commands["purpose"] == Purpose.KERNEL])
    return {_bare(trace.lists.texts[name]) for name in names.tolist()}


def _bare(function: str) -> str:
    """Returns a function's name without its type, scope, template arguments and parameters."""
    head = re.split("[<(]", function.replace("(anonymous namespace)", ""), maxsplit=1)[0]
    return re.split("[ :]", head)[-1]


def _judged(
    card: Card, location: int, reads_lines: bool, stubs: set[str]
) -> tuple[int, UserFrame | None]:
    """Returns how much a location looks like the user's, and its frame."""
    place = card.index.locations[location]
    module = card.index.modules[place["module"]]
    function = card.names.functions[card.names.function_of_location[location]]
    if module.kind == Kind.PYTHON:
        source = SourceFrame(function.name, text(module.path), int(place["offset"]))
        return _rank_of_script(source.file), UserFrame(function, source)
    if function.module == UNKNOWN_FRAMES:
        return _MISSING, None
    if module.kind != Kind.FILE or module.is_dynamic or not _is_users(module, function):
        return _NOT, None
    chain = card.lines.chains[card.lines.chain_of_location[location]] if reads_lines else ()
    if not chain:
        is_stub = _bare(function.name) in stubs
        return (_NOT, None) if is_stub else (_USERS, UserFrame(function, NO_LINE))
    for frame in chain:
        name = function.name if frame is chain[-1] else frame.function
        if _is_installed_source(frame.file) or _GLUE.match(name) or _bare(name) in stubs:
            continue
        if frame is not chain[-1] and frame.function:
            function = Function(frame.function, function.module)
        return _USERS, UserFrame(function, frame)
    return _NOT, None


def _is_users(module: Module, function: Function) -> bool:
    """Returns whether native code may be the user's. A program is, wherever it is installed."""
    path = text(module.path)
    if _PACKAGE.search(path) or _INSTALLED_LIBRARY.search(path) or _GENERATED_LIBRARY.search(path):
        return False
    return not _GLUE.match(function.name) and category_of(function) == APPLICATION


def is_users_script(path: str) -> bool:
    """Returns whether a Python file is in no installed package, and not in the standard library."""
    return _rank_of_script(path) == _USERS


@cache
def _rank_of_script(path: str) -> int:
    if _PACKAGE.search(path):
        return _OF_A_PACKAGE
    if path == "<string>":
        return _OF_A_STRING
    return _NOT if _STANDARD_OR_GENERATED.search(path) else _USERS


@cache
def _is_installed_source(path: str) -> bool:
    return bool(_INSTALLED_HEADER.search(path) or _PACKAGE.search(path))
