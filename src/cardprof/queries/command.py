"""Turns a command's flags, or the keywords of the method of its name, into a request."""

import inspect
from collections.abc import Mapping
from typing import Any

from cardprof.common.errors import UsageError
from cardprof.queries import catalogue, filters
from cardprof.queries.catalogue import Entry
from cardprof.queries.options import Option, options_of, spelt_flag
from cardprof.queries.request import FilteredRequest, Request


def help_of(request: type[Request]) -> str:
    """Returns the first paragraph of a request's docstring."""
    return inspect.cleandoc(request.__doc__ or "").partition("\n\n")[0]


def build(kind: type[Request], given: Mapping[str, Any], **fields: Any) -> Request:
    """Returns a request from what a user gave for its options. `fields` are taken as they are."""
    for name, option in options_of(kind).items():
        if given.get(name) is not None:
            fields[name] = option.value_of(name, given[name])
    return kind(**fields)


class Command:
    """The tables that share a command, such as `report`, and the options of them all."""

    def __init__(self, name: str) -> None:
        self._entries = [entry for entry in catalogue.TABLES.values() if entry.command == name]
        self.first = self._entries[0].request
        found = {key: option for e in self._entries for key, option in _accepted(e).items()}
        # In --help, the flags that all commands share come last.
        shared = {key: found.pop(key) for key in ("top", *filters.FILTERS) if key in found}
        self.options = found | shared

    def chosen(self, given: Mapping[str, Any]) -> type[Request]:
        """Returns the class of the request that some flags ask for, or raises UsageError."""
        names = [name for name, value in given.items() if self._is_set(name, value)]
        flagged = [entry for entry in self._entries if entry.flag in names]
        # One table's flag may be an option of another, as --instances is of --transfers.
        taken = {name for e in flagged for name in _accepted(e) if name != e.flag}
        flagged = [entry for entry in flagged if entry.flag not in taken]
        if len(flagged) > 1:
            first, second = (spelt_flag(entry.flag) for entry in flagged[:2])
            raise UsageError(f"give {first} or {second}, not both")
        entry = flagged[0] if flagged else self._entries[0]
        accepted = {*_accepted(entry), *entry.request.ignores}
        for name in names:
            if name not in accepted and entry.flag:
                raise UsageError(f"{spelt_flag(name)} does not go with {spelt_flag(entry.flag)}")
            if name not in accepted:
                choosers = [spelt_flag(e.flag) for e in self._entries if name in _accepted(e)]
                raise UsageError(f"{spelt_flag(name)} needs {' or '.join(choosers)}")
        return entry.request

    def request(self, given: Mapping[str, Any], **fields: Any) -> Request:
        """Returns the request that some flags ask for. `fields` are taken as they are."""
        kind = self.chosen(given)
        if issubclass(kind, FilteredRequest):
            fields["selection"] = filters.selection_of(given)
        return build(kind, given, **fields)

    def _is_set(self, name: str, value: Any) -> bool:
        """Returns whether an option was given a value other than its default."""
        option = self.options[name]
        return value is not None and option.value_of(name, value) not in (option.default, "")


def _accepted(entry: Entry) -> dict[str, Option]:
    """Returns the flags of one table: the switch that chooses it, its options and its filters."""
    kind = entry.request
    found = {entry.flag: Option(help_of(kind), bool, default=False)} if entry.flag else {}
    found |= {name: option for name, option in options_of(kind).items() if not option.is_internal}
    if issubclass(kind, FilteredRequest):
        if kind.takes_inline:
            found |= filters.INLINE
        found |= filters.FILTERS
    return found
