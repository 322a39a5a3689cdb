"""Reads analyses: YAML files of events, and of formulas over them."""

import difflib
import keyword
import math
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from msgspec import Struct, structs

from cardprof.analysis.metrics.formula import Formula
from cardprof.analysis.select import keys
from cardprof.common import event_spelling
from cardprof.common.config import YamlFile
from cardprof.common.errors import CardprofError
from cardprof.common.gpu_analyses import GPU_ANALYSES
from cardprof.host.typed_yaml import typed
from cardprof.proto.raw_pb2 import Analysis

SHIPPED = Path(__file__).with_name("analyses")
DEFAULT = "hotspots"
MAX_METRICS = 64
DEFAULT_MIN_SAMPLES = 10

_ROW_KEYS = ("samples", "share", "total_share", "period", "poor", "unavailable", "depth")

Where = tuple[str | int, ...]


class _File(Struct, forbid_unknown_fields=True):
    name: object = None
    description: object = None
    events: dict[str, object] = {}
    counts: dict[str, object] = {}
    metrics: dict[str, object] = {}


class _Event(Struct, forbid_unknown_fields=True):
    """The spellings to try for each vendor of CPUs, in the order in which they are tried."""

    intel: list[str] | str = []
    amd: list[str] | str = []
    arm: list[str] | str = []
    generic: list[str] | str = []


class _Metric(Struct, forbid_unknown_fields=True):
    formula: str
    title: object = None
    description: object = None
    unit: str = "number"
    poor_above: float | str | None = None
    poor_below: float | str | None = None
    min_samples: float | str | None = None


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
        content = typed(self._file, self._file.data, _File)
        title = self._file.path.stem if content.name is None else content.name
        analysis = Analysis(name=_valid(title))
        for section, entries in (("events", content.events), ("counts", content.counts)):
            for name, value in self._named(section, entries, event_spelling.MAX_EVENTS):
                if any(name == other.name for other in analysis.inputs):
                    raise self._file.error((section, name), f"{name} is in events too; rename one")
                spellings = self._spellings(value, (section, name))
                analysis.inputs.add(name=name, spellings=spellings, counted=section == "counts")
        if not analysis.inputs:
            raise self._file.error(
                ("events",), "an analysis needs events, such as `events: {faults: page-faults}`"
            )
        known = [wanted.name for wanted in analysis.inputs]
        for name, value in self._named("metrics", content.metrics, MAX_METRICS):
            analysis.metrics.append(self._metric(name, value, known))
        return analysis

    def _named(
        self, section: str, entries: dict[str, object], limit: int
    ) -> Iterator[tuple[str, object]]:
        if len(entries) > limit:
            raise self._file.error((section,), f"{section} has more than the limit of {limit}")
        for name, value in entries.items():
            if not re.fullmatch(r"[a-z][a-z0-9_]{0,63}", name) or keyword.iskeyword(name):
                message = f"{name!r} cannot be a name; choose another, of letters, digits and _"
                raise self._file.error((section, name), message)
            yield name, value

    def _spellings(self, value: object, where: Where) -> list[Analysis.Input.Spelling]:
        by_vendor = value if isinstance(value, dict) else {"generic": value}
        found = []
        for vendor, listed in structs.asdict(typed(self._file, by_vendor, _Event, where)).items():
            for number, text in enumerate(listed if isinstance(listed, list) else [listed]):
                with self._at((*where, vendor, number)):
                    if sum(map(len, event_spelling.parse(text))) > 1:
                        raise CardprofError("expected one event, or a list of events to try")
                found.append(
                    Analysis.Input.Spelling(vendor=vendor.replace("generic", ""), text=text)
                )
        if not 0 < len(found) <= event_spelling.MAX_EVENTS:
            raise self._file.error(where, f"give 1 to {event_spelling.MAX_EVENTS} events to try")
        return found

    def _metric(self, name: str, value: object, events: list[str]) -> Analysis.Metric:
        where = ("metrics", name)
        if name in _ROW_KEYS or name in (column.key for column in keys.columns_of(keys.GROUPINGS)):
            raise self._file.error(where, f"every report has a column {name}; choose another name")
        value = {"formula": value} if isinstance(value, str) else value
        metric = typed(self._file, value, _Metric, where)
        source = metric.formula
        with self._at((*where, "formula")):
            if not (names := Formula(source).names):
                raise CardprofError(f"the formula of {name} names no event; use {events[0]}, say")
            for unknown in (used for used in names if used not in events):
                hint = _hint(unknown, events)
                if re.search(r"[a-z]-[a-z]", source):
                    hint = "write - in a name as _"
                raise CardprofError(f"{unknown} is not among the events; {hint}")
        if (unit := metric.unit.strip().lower()) not in ("number", "share"):
            raise self._file.error((*where, "unit"), "unit is number or share")
        least = self._number(metric.min_samples, (*where, "min_samples"))
        if least is not None and not (1 <= least < 1 << 32 and least.is_integer()):
            raise self._file.error((*where, "min_samples"), "min_samples is a whole number from 1")
        return Analysis.Metric(
            name=name,
            title=_valid(name if metric.title is None else metric.title),
            formula=" ".join(source.lower().split()),
            is_share=unit == "share",
            poor_above=self._number(metric.poor_above, (*where, "poor_above")),
            poor_below=self._number(metric.poor_below, (*where, "poor_below")),
            min_samples=int(least or DEFAULT_MIN_SAMPLES),
        )

    def _number(self, value: float | str | None, where: Where) -> float | None:
        """Returns a number, which may be written as a percentage."""
        if value is None:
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
