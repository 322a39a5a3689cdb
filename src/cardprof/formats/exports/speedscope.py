"""speedscope's JSON: a profile for each thread, the busiest first."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
from msgspec.json import encode

import cardprof
from cardprof.analysis.profile.frames import SampleStacks, paths
from cardprof.analysis.select.samples import Samples
from cardprof.analysis.select.selection import Selection, select
from cardprof.analysis.select.thread_keys import titled
from cardprof.common.text import printable
from cardprof.formats import output
from cardprof.results.index.stacks import Numbers, Tree
from cardprof.results.result import Result
from cardprof.results.trace.arrays import Array, groups

MAX_ORDERED_SAMPLES = 500_000  # A browser has to hold the whole file as one string.
_SCHEMA = "https://www.speedscope.app/file-format-schema.json"
_BATCH = 4096


@dataclass
class _Profile:
    name: str
    tree: Tree
    first_frame: int
    leaves: Numbers
    weights: Array


def _threads(
    samples: Samples, leaves: Numbers, in_order: bool
) -> Iterator[tuple[str, Array, Array]]:
    """Yields each thread's name, stacks and weights. Equal stacks in a row are merged."""
    threads, periods = samples.column("thread"), samples.column("period")
    for rows in groups(threads):
        thread = samples.card.index.summary.threads[threads[rows[0]]]
        stacks = leaves[rows]
        order = np.argsort(samples.column("time")[rows] if in_order else stacks, kind="stable")
        rows, stacks = rows[order], stacks[order]
        starts = np.flatnonzero(np.append(True, stacks[1:] != stacks[:-1]))
        name = f"{titled(thread)} {thread.pid}, {thread.name} {thread.tid}"
        yield name, stacks[starts], np.add.reduceat(periods[rows], starts)


def _write_profile(file: BinaryIO, profile: _Profile, unit: str) -> None:
    head = {"type": "sampled", "name": profile.name, "unit": unit, "startValue": 0}
    head |= {"endValue": int(profile.weights.sum()), "weights": profile.weights.tolist()}
    file.write(encode(head)[:-1] + b',"samples":[')
    stacks, comma = paths(profile.tree, profile.leaves, profile.first_frame), b""
    while batch := list(itertools.islice(stacks, _BATCH)):
        file.write(comma + encode(batch)[1:-1])
        comma = b","
    file.write(b"]}")


def write(result: Result, selection: Selection, path: Path) -> list[str]:
    selected = select(result, selection)
    in_order = sum(len(s.column("node")) for s in selected.cards) <= MAX_ORDERED_SAMPLES
    frames: list[dict[str, str]] = []
    profiles, shown = [], output.shown_names(result, selection)
    for samples in selected.cards:
        stacks = SampleStacks.of(samples, selection.inline)
        card = f"{samples.card.entry.name}: " if len(result.cards) > 1 else ""
        for name, leaves, weights in _threads(samples, stacks.leaves, in_order):
            profiles.append(_Profile(card + name, stacks.tree, len(frames), leaves, weights))
        frames += [{"name": frame.name_in(shown), "file": frame.module} for frame in stacks.frames]
    profiles.sort(key=lambda profile: -int(profile.weights.sum()))
    notes = output.notes_on(result, selection, selected)
    head = {
        "$schema": _SCHEMA,
        "exporter": f"cardprof@{cardprof.__version__}",
        "name": f"{result.folder.manifest.session}: {selected.event}",
        "notes": list(map(printable, notes[:-1])),  # speedscope ignores keys that it does not know.
        "shared": {"frames": frames},
    }
    with output.created(path) as file:
        file.write(encode(head)[:-1] + b',"profiles":[')
        for number, profile in enumerate(profiles):
            if number:
                file.write(b",")
            _write_profile(file, profile, "nanoseconds" if output.is_time(selected) else "none")
        file.write(b"]}\n")
    if not in_order:
        notes.append(
            f"Above {MAX_ORDERED_SAMPLES:,} samples equal stacks are merged, so Time Order is not "
            "in order. --time narrows the export."
        )
    return notes
