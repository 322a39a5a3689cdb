"""Leads each of the page's questions to the analysis that answers it."""

import json
from collections.abc import Callable
from functools import lru_cache

import msgspec
from msgspec import structs

import cardprof
from cardprof.analysis.advice import advise
from cardprof.analysis.diff import diff
from cardprof.analysis.gpu.paths import paths
from cardprof.analysis.profile import outline, trees
from cardprof.analysis.profile.changes import Tally, changes
from cardprof.analysis.profile.hotspots import hotspots
from cardprof.analysis.profile.info import info
from cardprof.analysis.profile.why import why
from cardprof.analysis.select.keys import KEYS
from cardprof.analysis.select.selection import Selection, event_names
from cardprof.analysis.table import Row, Table
from cardprof.analysis.timeline import lanes
from cardprof.analysis.trace import devices, kernels, memory_paths, trace_cells
from cardprof.common.errors import CardprofError
from cardprof.host.search_settings import SearchDir, SearchSettings
from cardprof.results.result import Result
from cardprof.web import code
from cardprof.web.question import Question, paged

MOST_LAUNCHES = 20_000
MOST_STACKS = 50_000  # A tree of more samples is of an even selection, unless all are asked for.
_LARGE_ROWS = 500_000  # Beyond this, thorough advice would hold up the next zoom.
_REMEMBERED_TABLES = 32
_FEW = Question(top=10)

_PLAIN: dict[str, Callable[[Result, Selection], Table]] = {
    "outline": outline.outline,
    "info": info,
    "why": why,
    "kernels": kernels.kernels,
    "api": kernels.api,
    "transfers": kernels.transfers,
    "devices": devices.devices,
    "builds": devices.builds,
    "counted_paths": paths,
    "transfer_paths": memory_paths.transfer_paths,
}


class Answers:
    """For one thread at a time. `configured` is the user's own search settings."""

    def __init__(
        self,
        result: Result,
        baseline: Result | None = None,
        configured: SearchSettings | None = None,
    ) -> None:
        self._result, self._baseline = result, baseline
        self._configured = configured or SearchSettings()
        self._timeline = lanes.Timeline(result)
        self._is_large = sum(card.index.summary.rows for card in result.cards) > _LARGE_ROWS
        trace_cells.keep(result)
        self._remembered = lru_cache(_REMEMBERED_TABLES)(self._table)

    def to(self, name: str, question: Question) -> Row:
        try:
            if name == "about":
                return self._about()
            if name == "source":
                return code.source(self._result, question)
            if name == "resolve":
                return paged(self._resolve(question.directory), question)
            whole = structs.replace(question, find="", sort="", ascending=False, top=0)
            return paged(self._remembered(name, msgspec.json.encode(whole)), question)
        except (CardprofError, OSError) as error:
            return {"problem": str(error)}

    def _about(self) -> Row:
        result, busiest = self._result, ("kernels", "transfers", "api")
        has_stalls = any(card.index.summary.stalls for card in result.cards)
        return {
            "version": cardprof.__version__,
            "name": result.folder.path.absolute().name,
            "baseline": self._baseline and self._baseline.folder.path.absolute().name,
            "command": outline.command_of(result),
            "cards": [card.entry.name for card in result.cards],
            "events": event_names(result),
            "gpu_events": [
                e.name for c in result.cards for e in c.index.summary.events if e.is_gpu
            ],
            "keys": [key for key in KEYS if key != "stall" or has_stalls],
            "is_large": self._is_large,
            # In the order in which they get their colours, whichever view comes first.
            "names": [row["name"] for own in busiest for row in self.to(own, _FEW).get("rows", [])],
            "length_ns": lanes.length_ns(result),
            "search_dirs": list(map(str, result.folder.manifest.search.dirs)),
        }

    def _table(self, name: str, encoded: bytes) -> Table:
        question = msgspec.json.decode(encoded, type=Question)
        result, selection = self._result, question.selection
        group_by = list(dict.fromkeys(question.group_by))
        most = None if question.exact else MOST_STACKS
        match name:
            case "timeline":
                return self._timeline.table(selection, question.pixels)
            case "overview":
                return self._timeline.table(selection, question.pixels, lanes.OVERVIEW)
            case "hotspots":
                return hotspots(result, selection, group_by, totals=question.totals)
            case "top_down":
                return trees.top_down(result, selection, group_by, question.least, most)
            case "callers":
                exactly = question.module, question.function, question.where
                function = exactly if question.module else question.function
                return trees.callers(result, selection, function, question.least, most)
            case "advice":
                return advise(result, selection, is_quick=self._is_large and not question.exact)
            case "launches":
                return self._launches(selection)
            case "diff" if self._baseline:
                return diff.diff(self._baseline, result, selection, group_by, question.absolute)
            case "diff_launches" if self._baseline:
                return diff.launches(self._baseline, result, selection)
            case _ if name in _PLAIN:
                return _PLAIN[name](result, selection)
        raise CardprofError(f"there is no table {name!r}")

    def _launches(self, selection: Selection) -> Table:
        count = sum(row["count"] for row in kernels.kernels(self._result, selection).rows)
        if count > MOST_LAUNCHES:
            raise CardprofError(
                f"there are {count:,} launches, and this list takes {MOST_LAUNCHES:,}; select a "
                "shorter time, or use `cardprof kernels --instances`"
            )
        return kernels.instances(self._result, selection)

    def _resolve(self, directory: str) -> Table:
        result = self._result
        given = SearchSettings((SearchDir.parse(directory),) if directory else ())
        before = Tally.of(result)
        self._remembered.cache_clear()
        self._timeline = lanes.Timeline(result)
        result.resolve(given.then(self._configured).then(result.folder.manifest.search))
        return changes(result, before)


def encoded(answer: object) -> bytes:
    try:
        return msgspec.json.encode(answer, enc_hook=lambda scalar: scalar.item())  # numpy's.
    except UnicodeEncodeError:  # A path that is not UTF-8. This encoder is slower, but escapes it.
        return json.dumps(answer).encode()
