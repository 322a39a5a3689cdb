"""Reads analyses: YAML files of events, and of formulas over them."""

import difflib
import keyword
import math
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from cardprof.analysis.metrics.formula import Formula
from cardprof.analysis.select import keys
from cardprof.common import event_spelling
from cardprof.common.config import YamlFile
from cardprof.common.errors import CardprofError
from cardprof.common.gpu_analyses import GPU_ANALYSES
from cardprof.proto.raw_pb2 import Analysis

SHIPPED = Path(__file__).with_name("analyses")
DEFAULT = "hotspots"
MAX_METRICS = 64
DEFAULT_MIN_SAMPLES = 10

_SECTIONS = ("name", "description", "events", "counts", "metrics")
_VENDORS = ("intel", "amd", "arm", "generic")
_METRIC_KEYS = (
    "formula",
    "title",
    "description",
    "unit",
    "poor_above",
    "poor_below",
    "min_samples",
)
_ROW_KEYS = ("samples", "share", "total_share", "period", "poor", "unavailable", "depth")

Where = tuple[str | int, ...]


def load(name: str) -> Analysis | None:
    """Returns a shipped analysis, or the one in a file.

    It is None for the default analysis and for a GPU's, which need no events of their own.
    """
    shipped = {path.stem: path for path in SHIPPED.glob("*.yaml")}
    if name.lower() in (DEFAULT, *GPU_ANALYSES):
        return None
    path = shipped.get(name.lower(), Path(name))
    if not (path.suffix or "/" in name or path.exists()):
        known = ", ".join([DEFAULT, *sorted(shipped), *GPU_ANALYSES])
        raise CardprofError(f"there is no analysis called {name!r}; choose {known}, or a YAML file")
    return _Reader(YamlFile(path)).analysis()


def _hint(name: str, known: Collection[str]) -> str:
    near = difflib.get_close_matches(name, known, 1)
    return f"did you mean {near[0]}?" if near else f"use {', '.join(known) or 'events: to add it'}"


class _Reader:
    """Checks an analysis file, and gives each mistake with its line."""

    def __init__(self, file: YamlFile) -> None:
        self._file = file

    def analysis(self) -> Analysis:
        data = self._settings(self._file.data, (), _SECTIONS)
        analysis = Analysis(name=_valid(data.get("name", self._file.path.stem)))
        for section in ("events", "counts"):
            for name, value in self._named(section, event_spelling.MAX_EVENTS):
                if any(name == other.name for other in analysis.inputs):
                    raise self._file.error((section, name), f"{name} is in events too; rename one")
                spellings = self._spellings(value, (section, name))
                analysis.inputs.add(name=name, spellings=spellings, counted=section == "counts")
        if not analysis.inputs:
            raise self._file.error(
                ("events",), "an analysis needs events, such as `events: {faults: page-faults}`"
            )
        known = [wanted.name for wanted in analysis.inputs]
        for name, value in self._named("metrics", MAX_METRICS):
            analysis.metrics.append(self._metric(name, value, known))
        return analysis

    def _settings(self, value: Any, where: Where, known: Collection[str]) -> dict[str, Any]:
        if not isinstance(value, dict):
            raise self._file.error(where, f"expected settings: {', '.join(known)}")
        for key in value:
            if key not in known:
                raise self._file.error((*where, key), f"{key} is no setting; {_hint(key, known)}")
        return value

    def _named(self, section: str, limit: int) -> Iterator[tuple[str, Any]]:
        entries = self._file.data.get(section, {})
        if not isinstance(entries, dict):
            raise self._file.error((section,), f"{section} takes lines of `name: value`")
        if len(entries) > limit:
            raise self._file.error((section,), f"{section} has more than the limit of {limit}")
        for name, value in entries.items():
            if not re.fullmatch(r"[a-z][a-z0-9_]{0,63}", name) or keyword.iskeyword(name):
                message = f"{name!r} cannot be a name; choose another, of letters, digits and _"
                raise self._file.error((section, name), message)
            yield name, value

    def _spellings(self, value: Any, where: Where) -> list[Analysis.Input.Spelling]:
        by_vendor = value if isinstance(value, dict) else {"generic": value}
        found = []
        for vendor in sorted(self._settings(by_vendor, where, _VENDORS), key=_VENDORS.index):
            listed = by_vendor[vendor]
            for number, text in enumerate(listed if isinstance(listed, list) else [listed]):
                with self._at((*where, vendor, number)):
                    if not isinstance(text, str) or sum(map(len, event_spelling.parse(text))) > 1:
                        raise CardprofError("expected one event, or a list of events to try")
                found.append(
                    Analysis.Input.Spelling(vendor=vendor.replace("generic", ""), text=text)
                )
        if not 0 < len(found) <= event_spelling.MAX_EVENTS:
            raise self._file.error(where, f"give 1 to {event_spelling.MAX_EVENTS} events to try")
        return found

    def _metric(self, name: str, value: Any, events: list[str]) -> Analysis.Metric:
        where = ("metrics", name)
        if name in _ROW_KEYS or name in (column.key for column in keys.columns_of(keys.KEYS)):
            raise self._file.error(where, f"every report has a column {name}; choose another name")
        value = {"formula": value} if isinstance(value, str) else value
        settings = self._settings(value, where, _METRIC_KEYS)
        with self._at((*where, "formula")):
            if not isinstance(source := settings.get("formula"), str):
                raise CardprofError(f"{name} needs a formula, such as `formula: misses / loads`")
            if not (names := Formula(source).names):
                raise CardprofError(f"the formula of {name} names no event; use {events[0]}, say")
            for unknown in (used for used in names if used not in events):
                hint = _hint(unknown, events)
                if re.search(r"[a-z]-[a-z]", source):
                    hint = "write - in a name as _"
                raise CardprofError(f"{unknown} is not among the events; {hint}")
        if (unit := str(settings.get("unit", "number")).strip().lower()) not in ("number", "share"):
            raise self._file.error((*where, "unit"), "unit is number or share")
        least = self._number(settings, (*where, "min_samples"))
        if least is not None and not (1 <= least < 1 << 32 and least.is_integer()):
            raise self._file.error((*where, "min_samples"), "min_samples is a whole number from 1")
        return Analysis.Metric(
            name=name,
            title=_valid(settings.get("title", name)),
            formula=" ".join(source.lower().split()),
            is_share=unit == "share",
            poor_above=self._number(settings, (*where, "poor_above")),
            poor_below=self._number(settings, (*where, "poor_below")),
            min_samples=int(least or DEFAULT_MIN_SAMPLES),
        )

    def _number(self, settings: dict[str, Any], where: tuple[str, ...]) -> float | None:
        if (value := settings.get(where[-1])) is None:
            return None
        written = str(value).strip()
        try:
            number = float(written.removesuffix("%")) / (100 if written.endswith("%") else 1)
        except ValueError:
            number = math.nan
        if not math.isfinite(number):
            raise self._file.error(where, f"{where[-1]} takes a number, such as 2, 0.5 or 30%")
        return number

    @contextmanager
    def _at(self, where: Where) -> Iterator[None]:
        try:
            yield
        except CardprofError as error:
            raise self._file.error(where, str(error)) from None


def _valid(value: object) -> str:
    """Returns a value as text that Protobuf accepts.

    Protobuf refuses the lone surrogates that YAML's escapes, and file names, can hold.
    """
    return str(value).strip().encode(errors="backslashreplace").decode()
