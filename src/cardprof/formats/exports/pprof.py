"""pprof's profile: each distinct stack of each thread, with its lines."""

import gzip
import itertools
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from cardprof.analysis.notes.samples import noun_of
from cardprof.analysis.profile.frames import Frame, frames_of, paths
from cardprof.analysis.select.keys import columns_of
from cardprof.analysis.select.samples import Samples
from cardprof.analysis.select.selection import Selection, select
from cardprof.analysis.select.thread_keys import THREAD_KEYS
from cardprof.analysis.sums.stacks import fold
from cardprof.common.text import printable
from cardprof.formats import output
from cardprof.proto.pprof_pb2 import Label, Profile, Sample
from cardprof.results.result import Result

_TAGGED_BY = ("card", *THREAD_KEYS)
_LABELS = [column.key for column in columns_of(_TAGGED_BY)]
_BATCH = 4096


class _Writer:
    """Makes a profile in parts: batches of samples, and then `rest`, which has all else.

    Protobuf reads messages that follow one another as one.
    """

    def __init__(self, shown: dict[str, str]) -> None:
        self._shown = shown
        self.rest = Profile()
        self.strings: dict[str, int] = defaultdict(itertools.count(1).__next__, {"": 0})
        self._mappings: dict[str, int] = {}
        self._functions: dict[tuple[str, str, str | None], int] = {}

    def samples(self, samples: Samples, inline: bool) -> Iterator[Profile]:
        folded = fold(samples, [*_TAGGED_BY, "function", "line"], inline)
        first_id = len(self.rest.location) + 1
        for frame in frames_of(folded.labels):
            self._add_location(frame)
        labelled = [
            Sample(
                label=[
                    Label(key=self.strings[key], str=self.strings[str(value)])
                    for key, value in zip(_LABELS, values, strict=True)
                    if value is not None
                ]
            )
            for values in folded.group_values
        ]
        stacks = paths(folded.tree, folded.leaves, first_id)
        entries = zip(stacks, folded.groups, folded.counts, folded.weights, strict=True)
        while batch := list(itertools.islice(entries, _BATCH)):
            part = Profile()
            for stack, group, count, weight in batch:
                values = (int(count), min(int(weight), 2**63 - 1))
                part.sample.add(location_id=stack[::-1], value=values).MergeFrom(labelled[group])
            yield part

    def _add_location(self, frame: Frame) -> None:
        rest, strings = self.rest, self.strings
        if frame.module not in self._mappings:
            number = self._mappings[frame.module] = len(self._mappings) + 1
            mapping = rest.mapping.add(id=number, filename=strings[frame.module])
            mapping.has_functions = mapping.has_filenames = mapping.has_line_numbers = True
        if (key := (frame.module, frame.name, frame.file)) not in self._functions:
            number = self._functions[key] = len(self._functions) + 1
            rest.function.add(
                id=number,
                name=strings[frame.name_in(self._shown)],
                filename=strings[frame.file or ""],
            )
        location = rest.location.add(id=len(rest.location) + 1)
        location.mapping_id = self._mappings[frame.module]
        location.line.add(function_id=self._functions[key], line=frame.line or 0)


def write(result: Result, selection: Selection, path: Path) -> list[str]:
    selected, writer = select(result, selection), _Writer(output.shown_names(result, selection))
    notes, rest, strings = output.notes_on(result, selection, selected), writer.rest, writer.strings
    unit = "nanoseconds" if output.is_time(selected) else "count"
    rest.sample_type.add(type=strings[f"{noun_of(selected)}s"], unit=strings["count"])
    rest.sample_type.add(type=strings[selected.event], unit=strings[unit])
    rest.time_nanos = int(result.folder.manifest.created.timestamp() * 1e9)
    rest.duration_nanos = max((card.index.summary.duration_ns for card in result.cards), default=0)
    rest.comment.extend(strings[printable(note)] for note in notes[:-1])
    with output.created(path) as file, gzip.GzipFile("", "wb", 1, file, 0) as packed:
        for samples in selected.cards:
            for part in writer.samples(samples, selection.inline):
                packed.write(part.SerializeToString())
        rest.string_table.extend(strings)
        packed.write(rest.SerializeToString())
    return notes
