"""Answers the page's questions, each with the request of its name in the catalogue."""

import json
from dataclasses import replace
from functools import lru_cache
from typing import Any

import msgspec

import cardprof
from cardprof.analysis.notes.recording import recording_notes
from cardprof.analysis.profile import outline
from cardprof.analysis.select.keys import useful_keys
from cardprof.analysis.select.selection import event_names
from cardprof.analysis.table import Row, Table
from cardprof.analysis.timeline import lanes
from cardprof.analysis.trace import trace_cells
from cardprof.common.errors import CardprofError, DamagedFile, UsageError
from cardprof.queries import catalogue, command
from cardprof.queries.answer import answer
from cardprof.queries.options import options_of, spelt_flag
from cardprof.queries.request import Comparison, FilteredRequest, Request, ResultRequest
from cardprof.results.result import Result
from cardprof.web.question import Paging, paged, split

# These limits keep an answer quick. A question lifts a limit by giving null for it.
_LIMITS = {"most_launches": 20_000, "most_stacks": 50_000, "min_share": 0.1}
_LARGE_ROWS = 500_000  # Beyond this, thorough advice would hold up the next zoom.
_REMEMBERED_TABLES = 32
_COLOURED_NAMES = 10


class Answers:
    """The tables of one result. It is for one thread at a time."""

    def __init__(self, result: Result, baseline: Result | None = None) -> None:
        self._result, self._baseline = result, baseline
        trace_cells.keep(result)
        self._remembered = lru_cache(_REMEMBERED_TABLES)(self._table)

    def to(self, name: str, question: dict[str, Any]) -> Row:
        """Returns the JSON of a table, or the `problem` that there is in its place."""
        try:
            if name == "about":
                return self._about()
            _, paging, _ = split(question)
            whole = {k: v for k, v in question.items() if k not in Paging.__struct_fields__}
            if self._kind(name).changes_result:
                self._remembered.cache_clear()
                return paged(self._table(name, json.dumps(whole)), paging)
            return paged(self._remembered(name, json.dumps(whole, sort_keys=True)), paging)
        except (DamagedFile, OSError) as error:
            return {"problem": str(error), "failures": [str(error)]}
        except CardprofError as error:
            return {"problem": str(error)}

    def plain_tables(self) -> dict[str, str]:
        """Returns the command line of each table that needs no option, by the table's name."""
        found = {}
        for name, entry in catalogue.TABLES.items():
            kind = entry.request
            needs_option = entry.flag in options_of(kind) or any(
                option.is_operand for option in options_of(kind).values()
            )
            if entry.command and self._can_ask(kind) and not (needs_option or kind.changes_result):
                flag = f" {spelt_flag(entry.flag)}" if entry.flag else ""
                found[name] = entry.command + flag
        return found

    def _can_ask(self, kind: type[Request]) -> bool:
        if issubclass(kind, Comparison):
            return self._baseline is not None
        return issubclass(kind, ResultRequest)

    def _kind(self, name: str) -> type[Request]:
        if name not in catalogue.TABLES or not self._can_ask(catalogue.TABLES[name].request):
            raise CardprofError(f"there is no table {name!r}")
        return catalogue.TABLES[name].request

    def _table(self, name: str, question: str) -> Table:
        kind, (selection, _, given) = self._kind(name), split(json.loads(question))
        known = options_of(kind)
        # The page shows what a result holds. It is no way to read this machine's other files.
        if refused := [key for key in given if key not in known or known[key].is_file]:
            raise UsageError(f"the table {name} takes no {refused[0]!r} here")
        fields: dict[str, Any] = {}
        if issubclass(kind, FilteredRequest):
            fields["selection"] = selection
        if issubclass(kind, Comparison):
            request = command.build(kind, given, after=self._result, **fields)
            return _with_what_applies(self._baseline, request)
        return _with_what_applies(self._result, command.build(kind, _LIMITS | given, **fields))

    def _about(self) -> Row:
        """Returns what the page needs before it shows any view."""
        result = self._result
        summaries = [card.index.summary for card in result.cards]
        busiest = [
            self.to(name, {"top": _COLOURED_NAMES}) for name in ("kernels", "transfers", "api")
        ]
        return {
            "version": cardprof.__version__,
            "name": result.folder.path.absolute().name,
            "baseline": self._baseline and self._baseline.folder.path.absolute().name,
            "command": outline.command_of(result),
            "cards": [card.entry.name for card in result.cards],
            "events": event_names(result),
            "gpu_events": [e.name for summary in summaries for e in summary.events if e.is_gpu],
            "keys": useful_keys(result),
            "is_large": sum(summary.rows for summary in summaries) > _LARGE_ROWS,
            # In the order in which they get their colours, whichever view comes first.
            "names": [row["name"] for table in busiest for row in table.get("rows", [])],
            "length_ns": lanes.length_ns(result),
            "search_dirs": list(map(str, result.folder.manifest.search.dirs)),
            "tables": list(self.plain_tables().items()),
            "recording_notes": recording_notes(result),
        }


def _with_what_applies(result: Result | None, request: Request) -> Table:
    """Answers without the filters that cannot narrow the table, since all views share them."""
    if not (isinstance(request, FilteredRequest) and (left := request.inapplicable_filters())):
        return answer(result, request)
    selection = request.selection
    patterns = {key: names for key, names in selection.patterns.items() if key not in left}
    event = None if "event" in left else selection.event
    selection = replace(selection, patterns=patterns, event=event)
    table = answer(result, replace(request, selection=selection))
    unused = [key for key in left if key != "event"]
    table.notes[:0] = [f"The filter by {key} cannot narrow this table." for key in unused]
    return table


def encoded(content: object) -> bytes:
    """Returns an answer as JSON."""
    try:
        return msgspec.json.encode(content, enc_hook=lambda scalar: scalar.item())  # numpy's.
    except UnicodeEncodeError:  # A path that is not UTF-8. This encoder is slower, but escapes it.
        return json.dumps(content).encode()
