"""ITT's tasks, regions, events and markers."""

from cardprof.analysis.timeline import annotations
from cardprof.analysis.timeline.tracks import View

VIEWS: dict[str, View] = {"time": lambda result, selection, _: annotations.tasks(result, selection)}
