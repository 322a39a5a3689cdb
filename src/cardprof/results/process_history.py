"""Who was forked from whom, what each process executed and loaded, its names, and when it ended.

Linux reuses pids and tids, so a question names a time or an `Image`. Records may be added in any
order, and an answer reflects all that have been added. Times are on the card's clock.
"""

import itertools
import re
from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from cardprof.proto.raw_pb2 import Mapping, Task
from cardprof.results.process_labels import ProcessLabels

_FORK, _EXEC, _EXIT, _NAME = Task.FORK, Task.EXEC, Task.EXIT, Task.NAME
_BEFORE_ALL_RECORDS = -1
# A time, and a record's place in the order of arrival, which decides between equal times.
_Moment = tuple[int, int]
_NEVER: _Moment = (1 << 64, 0)


class Image(NamedTuple):
    """One program in one process, from a fork or an exec until the next exec or the process's end.

    A process that ran before the recording began has an image that starts at time 0.
    """

    start_ns: int
    arrival: int
    pid: int
    parent_pid: int | None = None  # Set only if a fork began it.


class NamedThread(NamedTuple):
    pid: int
    tid: int
    name: bytes


class Life(NamedTuple):
    """One thread in one image. An exec ends a life, and begins another."""

    pid: int
    tid: int
    start_ns: int  # It is 0 for a thread that ran before the recording began.
    end_ns: int  # It is later than any record if the end was not seen.
    began_by: int | None  # Task.FORK or Task.EXEC, if that was seen.


class _Change(NamedTuple):
    """A Task record. Like images, changes sort by their moment."""

    time_ns: int
    arrival: int
    kind: int
    pid: int
    tid: int
    parent_tid: int
    name: bytes


class ProcessHistory:
    def __init__(self) -> None:
        self.labels = ProcessLabels(self)
        self._arrivals = itertools.count()
        self._images: dict[int, list[Image]] = defaultdict(list)  # By pid.
        self._process_changes: dict[int, list[_Change]] = defaultdict(list)  # By pid.
        self._thread_changes: dict[int, list[_Change]] = defaultdict(list)  # By tid, but no exits.
        self._loads: dict[int, list[tuple[int, bytes]]] = defaultdict(list)  # By pid, unsorted.
        self._paths: dict[bytes, bytes] = {}  # One copy of each.
        # Names that forks handed on. They save walking a long line of forks many times.
        self._inherited_thread_names: dict[_Change, bytes] = {}
        self._inherited_process_names: dict[Image, bytes] = {}

    def add_task(self, task: Task) -> Image | None:
        """Takes a fork, exec, exit or change of name. Returns the image that it begins, if any."""
        time_ns, arrival = task.time_ns, next(self._arrivals)
        kind, pid, tid = task.kind, task.pid, task.tid
        change = _Change(time_ns, arrival, kind, pid, tid, task.parent_tid, task.name)
        insort(self._process_changes[pid], change)
        if kind == _EXIT:
            return None
        insort(self._thread_changes[tid], change)
        self._inherited_thread_names.clear()
        self._inherited_process_names.clear()
        if kind == _EXEC:
            image = Image(time_ns, arrival, pid)
        elif kind == _FORK and tid == pid != task.parent_pid:
            image = Image(time_ns, arrival, pid, task.parent_pid)
        else:
            return None
        insort(self._images[pid], image)
        return image

    def add_mapping(self, mapping: Mapping) -> None:
        """Notes that a process loaded a file. Other kinds of mapping are of no interest here."""
        if mapping.kind in (Mapping.FILE, Mapping.DYNAMIC_FILE):
            path = mapping.path
            self._loads[mapping.pid].append((mapping.time_ns, self._paths.setdefault(path, path)))

    def image_at(self, pid: int, time_ns: int) -> Image:
        """Returns the latest image that `pid` had begun by that time."""
        return self._image_before(pid, (time_ns + 1, 0))

    def parent(self, image: Image) -> Image | None:
        """Returns the image that this one was forked from. None if no fork began it."""
        if image.parent_pid is None:
            return None
        return self._image_before(image.parent_pid, image[:2])

    def predecessor(self, image: Image) -> Image | None:
        """Returns the image that forked or executed this one. None if that was not seen."""
        if image.arrival == _BEFORE_ALL_RECORDS:
            return None
        return self.parent(image) or self._image_before(image.pid, image[:2])

    def end_ns(self, image: Image) -> int | None:
        """Returns when the next image began, or the last thread exited. None if neither is seen.

        The first thread may exit long before the others.
        """
        threads = {image.pid}
        for change in self._changes_during(image, self._process_changes):
            if change.kind != _EXIT:
                threads.add(change.tid)
                continue
            threads.discard(change.tid)
            if not threads:
                return change.time_ns
        successor = self._successor_moment(image)
        return None if successor is _NEVER else successor[0]

    def unended_children(self) -> list[Image]:
        """Returns the last image of each process that was seen to be forked, but not to end."""
        return [
            images[-1]
            for images in self._images.values()
            if any(image.parent_pid is not None for image in images)
            and self.end_ns(images[-1]) is None
        ]

    def hidden_programs(self) -> list[Image]:
        """Returns the images that Linux would not let be sampled.

        Linux takes the events away where an exec gives privileges, or the file cannot be read. All
        that shows is an exit straight after the exec, and no file loaded.
        """
        hidden = []
        for pid, images in self._images.items():
            load_times = sorted(time_ns for time_ns, _ in self._loads.get(pid, ()))
            for image in (image for image in images if image.parent_pid is None):
                first = bisect_left(load_times, image.start_ns)
                if first < len(load_times) and self.image_at(pid, load_times[first]) == image:
                    continue
                changes = self._changes_during(image, self._process_changes)
                if any(change.kind == _EXIT for change in changes):
                    hidden.append(image)
        return hidden

    def images_that_loaded(self, pattern: re.Pattern[bytes]) -> dict[Image, bytes]:
        """Returns the images that loaded a file in whose path `pattern` is found, with that path.

        What an image inherited through a fork does not count.
        """
        if not (paths := set(filter(pattern.search, self._paths))):
            return {}
        return {
            self.image_at(pid, time_ns): path
            for pid, loads in self._loads.items()
            for time_ns, path in loads
            if path in paths
        }

    def process_name(self, image: Image) -> bytes:
        """Returns the first name that the image was given, or else its parent's at the fork."""
        heirs, until = [], _NEVER
        while (name := self._first_name(image, until)) is None:
            name, parent = self._inherited_process_names.get(image), self.parent(image)
            if name is not None or parent is None:
                break
            heirs.append(image)
            image, until = parent, image[:2]
        self._inherited_process_names.update(dict.fromkeys(heirs, name or b""))
        return name or b""

    def thread_name(self, tid: int, time_ns: int) -> bytes:
        """Returns the name that the thread had at that time. It is empty if unknown."""
        return self._name_before(tid, (time_ns + 1, 0))

    def last_thread_name(self, tid: int, time_ns: int) -> bytes:
        """Returns the name with which the thread of that time ended, or went into an exec."""
        changes = self._thread_changes.get(tid, [])
        index = _count_before(changes, (time_ns + 1, 0))
        while index < len(changes) and changes[index].kind == _NAME:
            index += 1
        return self._name_before(tid, changes[index][:2] if index < len(changes) else _NEVER)

    def latest_threads(self) -> Iterator[NamedThread]:
        """Yields, for each tid, the last thread that had it, under its last name."""
        for tid, changes in self._thread_changes.items():
            yield NamedThread(changes[-1].pid, tid, self._name_before(tid, _NEVER))

    def lives(self) -> Iterator[Life]:
        """Yields every life, in no particular order."""
        for pid, changes in self._process_changes.items():
            living: dict[int, Life] = {}
            for time_ns, _, kind, _, tid, _, _ in changes:
                if kind != _NAME:
                    ending = list(living) if kind == _EXEC else living.keys() & {tid}
                    yield from (living.pop(other)._replace(end_ns=time_ns) for other in ending)
                if kind in (_FORK, _EXEC):
                    living[tid] = Life(pid, tid, time_ns, _NEVER[0], kind)
                elif kind == _NAME and self._thread_changes[tid][0].time_ns == time_ns:
                    living.setdefault(tid, Life(pid, tid, 0, _NEVER[0], None))
            yield from living.values()

    def thread_count(self) -> int:
        """Returns how many threads were seen. A tid that was reused counts each time."""
        return sum(
            1 + sum(change.kind == _FORK for change in changes[1:])
            for changes in self._thread_changes.values()
        )

    def _image_before(self, pid: int, moment: _Moment) -> Image:
        images = self._images.get(pid, [])
        if count := _count_before(images, moment):
            return images[count - 1]
        return Image(0, _BEFORE_ALL_RECORDS, pid)

    def _successor_moment(self, image: Image) -> _Moment:
        """Returns when the next image with the same pid began."""
        images = self._images.get(image.pid, [])
        index = _count_before(images, (image.start_ns, image.arrival + 1))
        return images[index][:2] if index < len(images) else _NEVER

    def _changes_during(self, image: Image, table: dict[int, list[_Change]]) -> Iterator[_Change]:
        """Yields the table's changes under the image's pid, up to the next image with that pid."""
        changes = table.get(image.pid, [])
        end = _count_before(changes, self._successor_moment(image))
        return map(changes.__getitem__, range(_count_before(changes, image[:2]), end))

    def _first_name(self, image: Image, until: _Moment) -> bytes | None:
        for change in self._changes_during(image, self._thread_changes):
            if change.kind != _FORK and change.pid == image.pid:
                return change.name if change[:2] < until else None
        return None

    def _name_before(self, tid: int, moment: _Moment) -> bytes:
        """Returns a thread's name. One that was never given a name has its creator's."""
        forks, name = [], b""
        while count := _count_before(self._thread_changes.get(tid, []), moment):
            change = self._thread_changes[tid][count - 1]
            if change.kind != _FORK or change in self._inherited_thread_names:
                name = self._inherited_thread_names.get(change, change.name)
                break
            forks.append(change)
            tid, moment = change.parent_tid, change[:2]
        self._inherited_thread_names.update(dict.fromkeys(forks, name))
        return name


def _count_before(entries: Sequence[Image] | Sequence[_Change], moment: _Moment) -> int:
    return bisect_left(entries, moment)
