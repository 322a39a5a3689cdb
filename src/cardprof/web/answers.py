"""Answers the page's questions, each with the request of its name in the catalogue."""

import json
import time
from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache
from typing import Any

import msgspec

from cardprof.analysis.select.keys import CODE_KEYS
from cardprof.analysis.select.selection import Selection
from cardprof.analysis.sums import rollup
from cardprof.analysis.table import Row, Table
from cardprof.analysis.trace.pages import Page
from cardprof.common.errors import CardprofError, DamagedFile, UsageError
from cardprof.formats.short_table import names_in
from cardprof.queries import catalogue, command
from cardprof.queries.answer import answer
from cardprof.queries.options import options_of, spelt_flag
from cardprof.queries.request import Comparison, FilteredRequest, Request, ResultRequest
from cardprof.queries.trace import Launches, TraceRequest
from cardprof.results.result import Result
from cardprof.symbols.naming.short_names import shortened
from cardprof.web import footprint
from cardprof.web.about import about
from cardprof.web.question import Paging, paged, split

# These limits keep an answer quick. A question lifts a limit by giving null for it.
_LIMITS = {"most_stacks": 50_000, "min_share": 0.1}
_MOST_LAUNCHES = 5000  # On one page.
_LONG_NAME = 60
_KEYS_OF_NAMES = ("function", "name", "kernel", "user_function")
_REMEMBERED_TABLES, _SOURCE_KEPT_S = 64, 2
_COLOURED_NAMES = 10


class Answers:
    """The tables of one result. It is for one thread at a time."""

    def __init__(self, result: Result, baseline: Result | None = None) -> None:
        self._result, self._baseline = result, baseline
        self._results = [result, baseline] if baseline else [result]
        self._short: dict[str, str] = {}
        self._remembered = lru_cache(_REMEMBERED_TABLES)(self._table)

    def expect_many(self) -> None:
        """Says that a user will wait for each answer, so slow sums are made in the background."""
        footprint.share_one_heap()
        for result in self._results:
            rollup.build_in_background(result)

    def to(self, name: str, question: dict[str, Any]) -> Row:
        """Returns the JSON of a table, or the `problem` that there is in its place."""
        try:
            if name == "about":
                return self._about()
            _, paging, _ = split(question)
            whole = {k: v for k, v in question.items() if k not in Paging.__struct_fields__}
            if self._kind(name).changes_result:
                self._remembered.cache_clear()
                self._short.clear()
                table = self._table(name, json.dumps(whole))
            elif self._kind(name) is Launches:  # They can be millions, so it pages them itself.
                table, paging = self._table(name, json.dumps(question)), Paging()
            elif name == "lanes":  # Each takes megabytes, and is quick to draw again.
                table = self._table(name, json.dumps(whole))
            else:  # A source file may be edited, so a listing is remembered only briefly.
                period = time.monotonic() // _SOURCE_KEPT_S if name == "source" else 0
                table = self._remembered(name, json.dumps(whole, sort_keys=True), period)
            shown = paged(table, paging)
            names = (row.get(key) for row in shown["rows"] for key in _KEYS_OF_NAMES)
            return shown | {"short_names": self._short_names(names)}
        except (DamagedFile, OSError) as error:
            return {"problem": str(error), "failures": [str(error)]}
        except CardprofError as error:
            return {"problem": str(error)}
        finally:
            footprint.release(self._results)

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

    def _table(self, name: str, question: str, _period: float = 0) -> Table:
        kind, (selection, paging, given) = self._kind(name), split(json.loads(question))
        known, of_baseline = options_of(kind), given.pop("of_baseline", False)
        # The page shows what a result holds. It is no way to read this machine's other files.
        if refused := [key for key in given if key not in known or known[key].is_file]:
            raise UsageError(f"the table {name} takes no {refused[0]!r} here")
        fields: dict[str, Any] = {}
        if issubclass(kind, FilteredRequest):
            fields["selection"] = selection
        if kind is Launches:
            size = min(paging.top or _MOST_LAUNCHES, _MOST_LAUNCHES)
            is_descending = bool(paging.order_by) and not paging.ascending
            fields["page"] = Page(paging.first, size, paging.order_by, is_descending, paging.find)
        if issubclass(kind, Comparison):
            request = command.build(kind, given, after=self._result, **fields)
            return _with_what_applies(self._baseline, request)
        result = self._baseline if of_baseline and self._baseline else self._result
        table = _with_what_applies(result, command.build(kind, _LIMITS | given, **fields))
        if issubclass(kind, TraceRequest):
            _explain_code_filters(table, selection)
        return table

    def _about(self) -> Row:
        busiest = [
            self.to(name, {"top": _COLOURED_NAMES}) for name in ("kernels", "transfers", "api")
        ]
        cards = self._result.cards
        traced = (text for card in cards for text in card.index.trace.lists.texts)
        return about(self._result, self._baseline) | {
            # In the order in which they get their colours, whichever view comes first.
            "names": [row["name"] for table in busiest for row in table.get("rows", [])],
            "tables": list(self.plain_tables().items()),
            "short_names": self._short_names(traced),
        }

    def _short_names(self, names: Iterable[object]) -> list[tuple[str, str]]:
        """Returns each of these that is a long name of C++, with what to show in its place."""
        long = {name for name in names if isinstance(name, str) and len(name) > _LONG_NAME}
        if new := long - self._short.keys():
            self._short |= shortened(new, names_in(*self._results))
        return [(name, self._short[name]) for name in sorted(long) if self._short[name] != name]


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


def _explain_code_filters(table: Table, selection: Selection) -> None:
    """A filter that was set on a row of samples means something else for launches and calls."""
    for key in selection.patterns.keys() & CODE_KEYS:
        if not any(note.startswith(f"The filter by {key}") for note in table.notes):
            table.notes = [note for note in table.notes if not note.startswith(f"No {key} matches")]
            table.notes.append(
                f"The filter by {key} keeps the kernels that match it, and what your own code in "
                f"that {key} launched or called."
            )


def encoded(content: object) -> bytes:
    """Returns an answer as JSON."""
    try:
        return msgspec.json.encode(content, enc_hook=lambda scalar: scalar.item())  # numpy's.
    except UnicodeEncodeError:  # A path that is not UTF-8. This encoder is slower, but escapes it.
        return json.dumps(content).encode()
