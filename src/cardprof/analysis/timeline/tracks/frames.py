"""ITT's frames, and one for each kernel launch."""

from cardprof.analysis.timeline import annotations
from cardprof.analysis.timeline.tracks import View

VIEWS: dict[str, View] = {
    "time": lambda result, selection, _: annotations.frames(result, selection)
}
