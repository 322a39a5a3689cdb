"""Finds what an event's name means on this card."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from cardprof.agent.perf import pmus
from cardprof.agent.perf.libpfm import Libpfm
from cardprof.agent.perf.pmus import Encoding, Pmu
from cardprof.common import event_spelling
from cardprof.common.errors import CardprofError
from cardprof.common.perf_abi import HARDWARE_EVENTS, SOFTWARE_EVENTS, EventType

CORE_TYPE_SHIFT = 32
ON_CORES = (EventType.HARDWARE, EventType.CACHE, EventType.RAW)
TRACEFS_FIX = (
    "mount tracefs with `mount -t tracefs nodev /sys/kernel/tracing`, and let the agent read it"
)

_TRACEFS = (Path("/sys/kernel/tracing/events"), Path("/sys/kernel/debug/tracing/events"))
# Each name's position is its number.
_CACHES = ("L1-dcache", "L1-icache", "LLC", "dTLB", "iTLB", "branch", "node")
_ACCESSES = (("loads", "load"), ("stores", "store"), ("prefetches", "prefetch"))
_SYNONYMS = {
    "cpu-cycles": "cycles",
    "branch-instructions": "branches",
    "idle-cycles-frontend": "stalled-cycles-frontend",
    "idle-cycles-backend": "stalled-cycles-backend",
    "faults": "page-faults",
    "cs": "context-switches",
    "migrations": "cpu-migrations",
}


def _generic() -> Iterator[Encoding]:
    yield from (Encoding(name, EventType.HARDWARE, n) for n, name in enumerate(HARDWARE_EVENTS))
    for number, cache in enumerate(_CACHES):
        for access, (plural, singular) in enumerate(_ACCESSES):
            config = number | access << 8
            yield Encoding(f"{cache}-{plural}", EventType.CACHE, config)
            yield Encoding(f"{cache}-{singular}-misses", EventType.CACHE, config | 1 << 16)
    for number, name in enumerate(SOFTWARE_EVENTS[:-1]):
        unit = "ns" if name.endswith("clock") else ""
        yield Encoding(name, EventType.SOFTWARE, number, unit=unit)


GENERIC = {encoding.name.lower(): encoding for encoding in _generic()}


class UnknownEvent(CardprofError):
    """No event has this name.

    It suggests none, because that is slow and an analysis that tries several names needs no hint.
    `Names.explained` adds one.
    """

    def __init__(self, name: str) -> None:
        super().__init__(f"this card has no event called {name}")
        self.name = name


class Names:
    """The events that this card knows: generic ones, and those of sysfs, tracefs and libpfm."""

    def __init__(self, devices: Path = pmus.DEVICES) -> None:
        self.pmus = pmus.installed(devices)
        self.cores = [pmu for pmu in self.pmus if pmu.is_core and (pmu.cpus or pmu.name == "cpu")]
        self.tracefs = next((folder for folder in _TRACEFS if os.access(folder, os.R_OK)), None)

    @cached_property
    def libpfm(self) -> Libpfm:
        return Libpfm()

    def encode(self, name: str, terms: Mapping[str, str | None]) -> list[Encoding]:
        """Returns an encoding for each type of core, or each uncore unit, that has the event."""
        lower = name.lower()
        if named := [pmu for pmu in self.pmus if lower in (pmu.name.lower(), pmu.family.lower())]:
            return [self._of_pmu(pmu, lower, terms) for pmu in named]
        if owners := self._owners(lower):
            return [self._of_alias(pmu, lower, terms) for pmu in owners]
        found = self._plain(name)
        if terms:
            raise CardprofError(
                f"{name} takes no term {next(iter(terms))}; use period=, freq= or name=, or name "
                "a PMU, as in cpu/event=0x3c/"
            )
        if found.type in ON_CORES and len(self.cores) > 1:
            return [self._on_core(found, pmu) for pmu in self.cores]
        owner = next((pmu for pmu in self.cores if pmu.type == found.type), None)
        return [self._restricted(found, owner) if owner else found]

    def _owners(self, name: str) -> list[Pmu]:
        """Returns the PMUs that list an event of this name in sysfs."""
        if _SYNONYMS.get(name, name) in GENERIC:
            return []
        owners = [pmu for pmu in self.pmus if name in pmu.events]
        return [pmu for pmu in owners if pmu in self.cores] or owners

    def _plain(self, name: str) -> Encoding:
        lower = name.lower()
        if generic := GENERIC.get(_SYNONYMS.get(lower, lower)):
            return generic
        if re.fullmatch(r"r(0x)?[0-9a-f]{1,16}", lower):
            return Encoding(lower, EventType.RAW, int(lower[1:], 16))
        if self.tracefs and re.fullmatch(r"[\w-]+:\w+", name):
            file = self.tracefs.joinpath(*name.split(":"), "id")
            if os.access(file, os.R_OK):
                return Encoding(name, EventType.TRACEPOINT, int(file.read_text()))
        if found := self.libpfm.encode(name):
            return found
        raise UnknownEvent(name)

    def _of_pmu(self, pmu: Pmu, name: str, terms: Mapping[str, str | None]) -> Encoding:
        if not terms:
            raise CardprofError(f"{name} is a PMU; name one of its events, as in {name}/EVENT/")
        if pmu.is_core and len(terms) == 1 and (generic := GENERIC.get(next(iter(terms)))):
            return self._on_core(generic, pmu) if len(self.cores) > 1 else generic
        listed = ",".join(term + (f"={value}" if value else "") for term, value in terms.items())
        return self._restricted(pmu.encode(f"{name}/{listed}/", terms), pmu)

    def _of_alias(self, pmu: Pmu, name: str, terms: Mapping[str, str | None]) -> Encoding:
        if terms or not pmu.is_core or len(self.cores) > 1:
            return self._of_pmu(pmu, pmu.family, {name: None, **terms})
        return pmu.encode(name, {name: None})

    def _on_core(self, event: Encoding, pmu: Pmu) -> Encoding:
        event = replace(self._restricted(event, pmu), name=f"{pmu.name}/{event.name}/")
        if event.type == EventType.RAW:
            return replace(event, type=pmu.type)
        return replace(event, config=event.config | pmu.type << CORE_TYPE_SHIFT)

    def _restricted(self, event: Encoding, pmu: Pmu) -> Encoding:
        is_hybrid = pmu.is_core and len(self.cores) > 1
        return replace(event, cpus=pmu.cpus, core_type=pmu.name) if is_hybrid else event

    def in_sysfs(self) -> list[str]:
        return list(dict.fromkeys(f"{p.family}/{e}/" for p in self.pmus for e in p.events))

    def tracepoints(self) -> list[str]:
        files = self.tracefs.glob("*/*/id") if self.tracefs else ()
        return sorted(f"{file.parts[-3]}:{file.parts[-2]}" for file in files)

    def explained(self, error: UnknownEvent) -> CardprofError:
        """Returns the error with a hint, such as the nearest names."""
        stem, colon, rest = error.name.partition(":")
        if colon and stem.lower() in (*GENERIC, *_SYNONYMS):
            return event_spelling.unknown_modifiers(rest)
        known = [encoding.name for encoding in GENERIC.values()] + self.in_sysfs()
        known += [name for pmu in self.pmus for name in (pmu.family, *pmu.events)]
        known += [name for name, _ in self.libpfm.events()] + (self.tracepoints() if colon else [])
        if near := pmus.nearest(error.name, known):
            hint = f"did you mean {' or '.join(near)}?"
        else:
            hint = "`cardprof events` lists those that it has"
        if colon and not self.tracefs:
            hint = f"for a tracepoint, {TRACEFS_FIX}"
        elif not near and not self.libpfm.is_installed:
            hint += ", and vendors' names need libpfm4 on the card"
        return CardprofError(f"{error}; {hint}")
