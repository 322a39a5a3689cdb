"""The part of the carry that describes processes: their names, labels and code."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator

from cardprof.proto.raw_pb2 import Label, Mapping, Record, Task
from cardprof.results.decode.intervals import END_OF_MEMORY, Intervals
from cardprof.results.decode.mapped_files import LINUX_KINDS
from cardprof.results.process_history import Image, ProcessHistory


class Processes:
    """Shortens the records from before `horizon_ns` to those that later samples may need.

    Those are of the images that were alive then, and of the images that these were forked from.
    """

    def __init__(self, records: list[Record], horizon_ns: int) -> None:
        self._records, self._horizon_ns = records, horizon_ns
        history = self.history = ProcessHistory()
        self._beginnings: dict[Image, Record] = {}
        for record in records:
            if record.HasField("task") and (image := history.add_task(record.task)):
                self._beginnings[image] = record
            elif record.HasField("label"):
                history.labels.add(record.label)
        subjects = {self._subject(record) for record in records} - {None}
        self._ends = {image: history.end_ns(image) for image in subjects if image}
        self._kept: set[Image] = set()
        self._forks: dict[Image, list[int]] = defaultdict(list)  # When it made kept children.
        for image in filter(self.is_alive, self._ends):
            while image and image not in self._kept:
                self._kept.add(image)
                if parent := history.parent(image):
                    self._forks[parent].append(image.start_ns)
                image = parent

    def is_alive(self, image: Image) -> bool:
        if image not in self._ends:
            self._ends[image] = self.history.end_ns(image)
        return (self._ends[image] or self._horizon_ns) >= self._horizon_ns

    def carried(self) -> Iterator[Record]:
        old: dict[Image, list[Record]] = defaultdict(list)
        recent, streams = [], dict[int, bool]()
        for record in self._records:
            if not (image := self._subject(record)):
                if record.HasField("mapping") or record.HasField("label"):  # Of the whole card.
                    recent.append(record)
            elif record.HasField("announcement"):  # A stream can be read only from its start.
                stream = record.announcement.stream
                streams[stream] = streams.get(stream, False) or image in self._kept
            elif _time_ns(record) >= self._horizon_ns:
                recent.append(record)
            elif image in self._kept:
                old[image].append(record)
        for image in sorted(self._kept):
            if image.start_ns < self._horizon_ns:
                yield from self._tasks(image, [r.task for r in old[image] if r.HasField("task")])
                yield from self._visible(image, [r for r in old[image] if r.HasField("mapping")])
        yield from recent
        announced = (record for record in self._records if record.HasField("announcement"))
        yield from (record for record in announced if streams[record.announcement.stream])

    def _subject(self, record: Record) -> Image | None:
        """Returns the image that a record is about."""
        kind = record.WhichOneof("kind")
        if kind not in ("task", "mapping", "label", "announcement"):
            return None
        pid = getattr(record, kind).pid
        if (kind == "label" and not pid) or (kind == "mapping" and _is_linux(record.mapping)):
            return None
        return self.history.image_at(pid, _time_ns(record))

    def _tasks(self, image: Image, tasks: list[Task]) -> Iterator[Record]:
        """Yields an image's beginning, name and labels, and then its living threads or its end."""
        history, pid, start_ns = self.history, image.pid, image.start_ns

        def named(tid: int, time_ns: int, name: bytes) -> Record:
            return Record(task=Task(kind=Task.NAME, pid=pid, tid=tid, time_ns=time_ns, name=name))

        if image in self._beginnings:
            yield self._beginnings[image]
        yield named(pid, start_ns, history.process_name(image))
        for key, value in history.labels.of(image).items():
            yield Record(label=Label(key=key, value=value.encode(), pid=pid, time_ns=start_ns))
        living, last_ns = {pid}, self._horizon_ns - 1
        for task in sorted(tasks, key=lambda task: task.time_ns):
            (living.discard if task.kind == Task.EXIT else living.add)(task.tid)
        if not self.is_alive(image):
            living, last_ns = set(), max((self._ends[image] or 0) - 1, start_ns)
        yield from (named(tid, last_ns, history.thread_name(tid, last_ns)) for tid in living)
        if pid not in living:
            yield Record(task=Task(kind=Task.EXIT, pid=pid, tid=pid, time_ns=last_ns))

    def _visible(self, image: Image, mappings: list[Record]) -> Iterable[Record]:
        """Returns the mappings that no other had covered by the end, or at one of the forks."""
        mappings = sorted(mappings, key=_time_ns)
        times = list(map(_time_ns, mappings))
        counts = {bisect_left(times, fork_ns + 1) for fork_ns in self._forks[image]}
        space, seen = Intervals[int](), set[int]()
        for count, mapping in enumerate((record.mapping for record in mappings), 1):
            space.put(mapping.start, min(mapping.start + mapping.size, END_OF_MEMORY), count)
            if count in counts or count == len(mappings):
                seen.update(place for _, _, place in space.overlapping(0, END_OF_MEMORY))
        return (mappings[count - 1] for count in sorted(seen))


def _is_linux(mapping: Mapping) -> bool:
    return mapping.kind in LINUX_KINDS


def _time_ns(record: Record) -> int:
    if record.HasField("announcement"):
        return record.announcement.after_ns or record.announcement.seen_ns
    return max(record.task.time_ns, record.mapping.time_ns, record.label.time_ns)
