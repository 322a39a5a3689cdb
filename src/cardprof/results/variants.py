"""Tells apart the kernels that share a name, but were built from different source or options.

A *variant* is the code that a launch ran. Two builds of the same source with the same options are
one variant, in whichever process they were made.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
from msgspec import structs

from cardprof.results.trace.arrays import Array, groups, innermost, runs
from cardprof.results.trace.records import Purpose
from cardprof.results.trace.tables import Build, Columns, Lists, Trace
from cardprof.symbols.model import DYNAMIC, Function

if TYPE_CHECKING:
    from cardprof.results.index.index import Index

# Of a module's samples. Code that several variants share belongs to none of them.
_CLEAR_MAJORITY = 0.9


@dataclass(frozen=True)
class Variant:
    """What a kernel was made from. Variants of different cards and results can be compared."""

    recipe: Hashable = None  # None if nothing is known.
    label: str = field(default="unknown build", compare=False)
    build: int | None = field(default=None, compare=False)  # The first with this recipe.
    options: str = field(default="", compare=False)


def of_commands(commands: Columns, lists: Lists) -> tuple[Array, list[Variant]]:
    """Returns a number for each command's variant, and the variants. The first is the unknown.

    A vendor's API tells of no builds. There, only the number of registers shows a different one.
    """
    numbers = {Variant(): 0}

    def number(variant: Variant) -> int:
        return numbers.setdefault(variant, len(numbers))

    of_build = [
        number(Variant(recipe, f"build {n}", n, lists.builds[n].options))
        for n, recipe in enumerate(_recipes(lists.builds))
    ]
    of_shape = [
        number(Variant(shape.registers, f"{shape.registers} registers")) if shape.registers else 0
        for shape in lists.shapes
    ]
    builds = np.array([0, *of_build], np.uint32).take(commands["build"] + 1, mode="clip")
    if any(of_shape):
        shapes = np.array(of_shape, np.uint32)[commands["shape"]]
        builds = np.where(shapes, shapes, builds)
    return builds, list(numbers)


def _recipes(builds: list[Build]) -> Iterator[Hashable]:
    """Yields for each build all that decides its code."""
    of_binary: dict[str, Hashable] = {}
    # A link does not say what it linked, so it counts as made of what its thread last compiled.
    compiled: dict[int, list[Hashable]] = defaultdict(list)
    linked: dict[int, tuple[Hashable, ...]] = {}
    for build in builds:
        recipe: Hashable
        if build.call == "clLinkProgram":
            if parts := compiled.pop(build.thread, None):
                linked[build.thread] = tuple(parts)
            recipe = linked.get(build.thread), build.options
        elif build.source or build.il or not build.binaries:
            recipe = build.source, build.il, build.options, tuple(sorted(build.includes.values()))
        else:  # It was loaded from a binary, which an earlier build may have made.
            recipe = of_binary.get(build.binaries[0], build.binaries[0])
        if build.call == "clCompileProgram":
            compiled[build.thread].append(recipe)
        for binary in build.binaries:
            of_binary.setdefault(binary, recipe)
        yield recipe


def launched(trace: Trace) -> tuple[dict[int, list[int]], list[Variant]]:
    """Returns the numbers of the variants that were launched, by name, and the variants."""
    sums = trace.sums("commands")
    numbers, variants = of_commands(sums, trace.lists)
    return {
        int(sums["name"][run.start]): np.unique(numbers[run]).tolist()
        for run in runs(sums["purpose"], sums["name"])
        if sums["purpose"][run.start] == Purpose.KERNEL
    }, variants


def namesakes(trace: Trace, commands: Columns) -> tuple[Array, list[str]]:
    """Returns a number for each of a trace's commands or cells, and the label of each number.

    The label is empty, and the number 0, unless the kernel's name has several variants.
    """
    of_name, variants = launched(trace)
    labels = ["", *(variant.label for variant in variants)]
    if not (names := [name for name, numbers in of_name.items() if len(numbers) > 1]):
        return np.zeros(len(commands["name"]), np.uint8), labels
    has_namesakes = np.isin(commands["name"], names) & (commands["purpose"] == Purpose.KERNEL)
    return np.where(has_namesakes, of_commands(commands, trace.lists)[0] + 1, 0), labels


def mark_sampled(index: "Index", functions: list[Function], function_of_location: Array) -> None:
    """Gives each sampled kernel that has namesakes a function of its own, in place.

    A module is of the variant whose launches ran while its samples were taken.
    """
    commands, lists = index.trace.table("commands"), index.trace.lists
    variants, labels = namesakes(index.trace, commands)
    if not variants.any():
        return
    launches = np.flatnonzero(variants)
    marked = {function: number for number, function in enumerate(functions)}
    for rows in groups(commands["name"][launches]):
        name = lists.texts[commands["name"][launches[rows[0]]]]
        is_it = np.array([f.is_kernel and (f.module, f.name) == (DYNAMIC, name) for f in functions])
        locations = np.flatnonzero(is_it[function_of_location] & index.is_in_a_stack)
        sampled = np.flatnonzero(np.isin(index.columns["location"], locations))
        running = _running(index, launches[rows], sampled)
        modules = index.locations["module"][index.columns["location"][sampled[running >= 0]]]
        votes = variants[running[running >= 0]]
        for alike in groups(modules):
            counts = np.bincount(votes[alike])
            if counts.max() < _CLEAR_MAJORITY * len(alike):
                continue
            inside = locations[index.locations["module"][locations] == modules[alike[0]]]
            function = functions[function_of_location[inside[0]]]
            function = structs.replace(function, where=labels[counts.argmax()])
            if function not in marked:
                marked[function] = len(functions)
                functions.append(function)
            function_of_location[inside] = marked[function]


def _running(index: "Index", launches: Array, sampled: Array) -> Array:
    """Returns for each of these samples which of the launches its process was running, or -1."""
    commands = index.trace.table("commands")
    launchers = np.array([t.pid for t in index.trace.lists.threads])[commands["thread"][launches]]
    pids = np.array([t.pid for t in index.summary.threads])[index.columns["thread"][sampled]]
    found = np.full(len(sampled), -1)
    for rows in groups(pids):
        candidates = launches[launchers == pids[rows[0]]]
        times = index.columns["time"][sampled[rows]]
        places = innermost(commands["start"][candidates], commands["end"][candidates], times)
        found[rows] = np.append(candidates, -1)[places]
    return found
