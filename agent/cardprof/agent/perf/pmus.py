"""The card's PMUs, as sysfs describes them."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from cardprof.common import event_spelling
from cardprof.common.errors import CardprofError

DEVICES = Path("/sys/bus/event_source/devices")
_WORDS = ("config", "config1", "config2")
_PROPERTIES = (".scale", ".unit", ".per-pkg", ".snapshot")
_VENDORS = {"GenuineIntel": "intel", "AuthenticAMD": "amd", "HygonGenuine": "amd"}


@dataclass(frozen=True)
class Encoding:
    """What Linux knows an event by."""

    name: str
    type: int
    config: int
    config1: int = 0
    config2: int = 0
    cpus: tuple[int, ...] | None = None  # None means all.
    is_uncore: bool = False  # It belongs to no process, so it can only be counted.
    core_type: str = ""  # Where there are several.
    unit: str = ""
    scale: float = 1.0


def numbers_in(spans: str) -> tuple[int, ...]:
    """Returns the numbers in a list such as 0-3,8, as sysfs writes CPUs and bits."""
    bounds = (span.split("-") for span in spans.strip().split(",") if span)
    return tuple(n for bound in bounds for n in range(int(bound[0]), int(bound[-1]) + 1))


def online_cpus() -> list[int]:
    return list(numbers_in(Path("/sys/devices/system/cpu/online").read_text()))


def cpu_field(name: str) -> str:
    """Returns the first value of this name in /proc/cpuinfo, or nothing."""
    with open("/proc/cpuinfo", errors="replace") as file:
        fields = (line.partition(":") for line in file)
        return next((value.strip() for key, _, value in fields if key.strip() == name), "")


def vendor() -> str:
    """Returns "intel", "amd" or "arm" for this card's CPUs, or nothing for others."""
    is_arm = os.uname().machine.startswith(("aarch64", "arm"))
    return "arm" if is_arm else _VENDORS.get(cpu_field("vendor_id"), "")


class Pmu:
    def __init__(self, folder: Path) -> None:
        self.name, self._folder = folder.name, folder
        self.type = int(self._read("type") or -1)
        self.is_core = self.name == "cpu" or (folder / "cpus").exists()
        self.is_uncore = not self.is_core and (folder / "cpumask").exists()
        self.cpus = numbers_in(self._read("cpumask" if self.is_uncore else "cpus"))

    def _read(self, name: str) -> str:
        try:
            return (self._folder / name).read_text().strip()
        except OSError:
            return ""

    @cached_property
    def events(self) -> dict[str, str]:
        """The names of its events' files, by the events' names in lower case."""
        files = sorted(self._folder.glob("events/*"))
        return {file.name.lower(): file.name for file in files if file.suffix not in _PROPERTIES}

    @property
    def family(self) -> str:
        """Its name without a unit's number: uncore_imc for uncore_imc_0 and uncore_imc_1."""
        return re.sub(r"_\d+$", "", self.name) if self.is_uncore else self.name

    def encode(self, name: str, terms: Mapping[str, str | None]) -> Encoding:
        encoding = Encoding(name, self.type, 0, is_uncore=self.is_uncore)
        settings: dict[str, str | None] = {}
        for term, value in terms.items():
            if value is None and (file := self.events.get(term)):
                listed = (pair.partition("=") for pair in self._read(f"events/{file}").split(","))
                settings = {key.strip(): value or None for key, _, value in listed} | settings
                scale = float(self._read(f"events/{file}.scale") or 1)
                encoding = replace(encoding, scale=scale, unit=self._read(f"events/{file}.unit"))
            elif value is None and re.fullmatch(r"r(0x)?[0-9a-f]+", term):
                settings["config"] = "0x" + term[1:].removeprefix("0x")
            else:
                settings[term] = value
        words = dict.fromkeys(_WORDS, 0)
        for term, value in settings.items():
            self._place(words, term, value)
        return replace(
            encoding,
            config=words["config"],
            config1=words["config1"],
            config2=words["config2"],
            cpus=self.cpus if self.is_uncore else None,
        )

    def _place(self, words: dict[str, int], term: str, written: str | None) -> None:
        """Puts a term's value into the bits of `words` that the PMU's format gives it."""
        layout = f"{term}:0-63" if term in _WORDS else self._read(f"format/{term}")
        word, _, spans = layout.partition(":")
        if word not in words:
            known = [*sorted(file.name for file in self._folder.glob("format/*")), *_WORDS]
            near = nearest(term, [*known, *self.events]) or known
            raise CardprofError(f"{self.name} has no event or term {term}; try {', '.join(near)}")
        if written == "?":
            raise CardprofError(f"this event of {self.name} needs a value for {term}; add {term}=N")
        value, bits = event_spelling.number(term, written), numbers_in(spans)
        if value >> len(bits):
            raise CardprofError(
                f"{term}={written} is too large for {self.name}; "
                f"use at most {(1 << len(bits)) - 1:#x}"
            )
        for place, bit in enumerate(bits):
            words[word] |= (value >> place & 1) << bit


def nearest(name: str, known: list[str]) -> list[str]:
    """Returns up to three known names that resemble `name`."""
    import difflib

    spellings = {candidate.lower(): candidate for candidate in known}
    return [spellings[near] for near in difflib.get_close_matches(name.lower(), spellings, 3)]


def installed(devices: Path = DEVICES) -> list[Pmu]:
    """Returns the PMUs. That of CPU 0 is first, which on Intel's hybrids has the large cores."""
    found = [Pmu(folder) for folder in sorted(devices.glob("*"))]
    return sorted(found, key=lambda pmu: (not pmu.is_core, pmu.cpus[:1]))
