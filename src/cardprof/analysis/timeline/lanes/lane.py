"""One row of the timeline."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol

from cardprof.analysis.select.selection import Selection, matches
from cardprof.analysis.select.thread_keys import THREAD_KEYS, label_of, titled
from cardprof.analysis.table import Row
from cardprof.analysis.timeline.lanes.amounts import Window
from cardprof.common.labels import RANK, LabelValue
from cardprof.results.index.summary import Thread


class Drawing(Protocol):
    def draw(self, window: Window) -> Row: ...


@dataclass
class Lane:
    group: str
    title: str
    prepare: Callable[[], Drawing]  # Only called if the lane is ever shown.
    thread: Thread | None = None
    facts: Row = field(default_factory=dict)  # Such as `unit`, and `most`: the top of its scale.
    owner: Thread | None = (
        None  # For a lane of a whole process, such as a queue: one of its threads.
    )

    @property
    def rank(self) -> LabelValue:
        thread = self.thread or self.owner
        return label_of(RANK, thread) if thread else None

    @cached_property
    def drawing(self) -> Drawing:
        return self.prepare()

    def is_in(self, selection: Selection) -> bool:
        """Returns whether the filters by process, thread and label keep this lane."""
        if not (thread := self.thread or self.owner):
            return True
        return all(
            matches(key, THREAD_KEYS[key].read(thread), patterns)
            for key, patterns in selection.patterns.items()
            if key in THREAD_KEYS and (self.thread or key != "thread")
        )

    def draw(self, window: Window) -> Row:
        owner = {"tid": self.thread.tid, "process": titled(self.thread)} if self.thread else {}
        names = {"group": self.group, "title": self.title}
        return names | owner | self.facts | self.drawing.draw(window)
