"""The metrics of one kind of chip, and which of them can be read together. It needs no GPU."""

import ctypes
import difflib
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

from cardprof.agent.gpu.nvidia.bindings import Cupti, CuptiError, texts
from cardprof.common.errors import CardprofError
from cardprof.common.gpu_analyses import MAX_METRICS
from cardprof.common.nvidia import cupti
from cardprof.proto.raw_pb2 import GpuSampling

FOR_LAUNCHES, FOR_SAMPLING = 0, 1
# For counters, ratios and throughputs: what a bare name stands for.
_SUFFIXES = (".sum", ".pct", ".avg.pct_of_peak_sustained_elapsed")


class Chip:
    def __init__(
        self, call: Cupti, name: bytes, availability: Any = None, use: int = FOR_SAMPLING
    ) -> None:
        self._call, self._name, self._availability, self._use = call, name, availability, use
        self.host = self._new_host()

    def for_launches(self) -> "Chip":
        """Returns the same chip with the metrics of single launches, of which there are more."""
        return Chip(self._call, self._name, use=FOR_LAUNCHES)

    def _new_host(self) -> int:
        image = self._availability and ctypes.addressof(self._availability)
        return int(self._call("ProfilerHostInitialize", self._use, self._name, image).pHostObject)

    @cached_property
    def suffixes(self) -> dict[str, str]:
        """Every metric's bare name, with the suffix that completes it."""
        found: dict[str, str] = {}
        for kind, suffix in enumerate(_SUFFIXES):
            answer = self._call("ProfilerHostGetBaseMetrics", self.host, kind)
            found |= {n.decode(): suffix for n in answer.ppMetricNames[: answer.numMetrics]}
        return found

    def described(self, name: str) -> tuple[str, str]:
        """Returns what a metric measures, and its unit."""
        answer = self._call("ProfilerHostGetMetricProperties", self.host, name.encode())
        return (answer.pDescription or b"").decode(), (answer.pDimUnit or b"").decode()

    def configuration(self, names: list[str]) -> tuple[Any, int]:
        """Returns the settings that make the hardware read these, and the passes that it needs.

        The passes are 0 if a name is unknown.
        """
        call, host = self._call, self._new_host()
        try:
            call("ProfilerHostConfigAddMetrics", host, texts(names), len(names))
            size = call("ProfilerHostGetConfigImageSize", host).configImageSize
            image = ctypes.create_string_buffer(size)
            call("ProfilerHostGetConfigImage", host, size, ctypes.addressof(image))
            answer = call("ProfilerHostGetNumOfPasses", size, ctypes.addressof(image))
            return image, answer.numOfPasses
        except CuptiError:
            return None, 0
        finally:
            call("ProfilerHostDeinitialize", host)

    def choose(self, asked: Sequence[str], note: Callable[[str], None]) -> list[GpuSampling.Metric]:
        """Returns the metrics to read: those asked for, or else the default ones that fit."""
        if len(asked) > MAX_METRICS:
            raise CardprofError(f"a session takes at most {MAX_METRICS} GPU metrics")
        names = self._asked(asked) if asked else self._defaults(note)
        return [GpuSampling.Metric(name=name, unit=self.described(name)[1]) for name in names]

    def _asked(self, asked: Sequence[str]) -> list[str]:
        names = list(dict.fromkeys([*cupti.ALWAYS, *map(self.spelt, asked)]))
        if self.passes(names) != 1:
            for count in range(len(cupti.ALWAYS), len(names)):
                if self.passes(names[: count + 1]) != 1:
                    raise CardprofError(self._refusal(names[count], names[:count]))
        return names

    def _defaults(self, note: Callable[[str], None]) -> list[str]:
        """Returns the default metrics, by the names that this chip lists, as far as they fit."""
        choices = {title: self.spellings(group) for title, group in cupti.DEFAULT_GROUPS.items()}
        firsts = [name for groups in choices.values() for group in groups[:1] for name in group]
        do_all_fit = self.passes([*cupti.ALWAYS, *firsts]) == 1  # Each such question is slow.
        names, left_out = list(cupti.ALWAYS), []
        for title, groups in choices.items():
            fitting = (each for each in groups if do_all_fit or self.passes([*names, *each]) == 1)
            if group := next(fitting, None):
                names += group
            else:
                left_out.append(title)
        if left_out:
            note(
                f"This GPU has no counter of {' or '.join(left_out)} that can be read beside the "
                "others, so those figures are left empty."
            )
        return names

    def spellings(self, group: tuple[str, ...]) -> list[tuple[str, ...]]:
        """Returns the ways to spell a group of default metrics that this chip lists."""
        return [
            names
            for names in zip(*map(cupti.spellings, group), strict=True)
            if all(name.partition(".")[0] in self.suffixes for name in names)
        ]

    def passes(self, names: list[str]) -> int:
        return self.configuration(names)[1]

    def spelt(self, name: str) -> str:
        """Returns a metric's full name, as CUPTI spells it."""
        if not cupti.is_metric(name):
            raise CardprofError(f"{name!r} is no GPU metric; `cardprof events gpu` lists them")
        name = name if "Triage" in name else name.lower()
        return name + self.suffixes.get(name, "")

    def unknown(self, name: str) -> str:
        """Returns what to say of a metric that the chip does not have."""
        near = difflib.get_close_matches(name, [n + s for n, s in self.suffixes.items()], 1)
        hint = f"did you mean {near[0]}?" if near else "`cardprof events gpu` lists them"
        verb = "sample" if self._use == FOR_SAMPLING else "read"
        return f"this GPU cannot {verb} a metric called {name}; {hint}"

    def _refusal(self, name: str, chosen: list[str]) -> str:
        """Returns why `name` cannot be read beside the `chosen` metrics."""
        if not (passes := self.passes([name])):
            return self.unknown(name)
        if passes > 1:
            return (
                f"{name} needs {passes} passes over a kernel, and sampling has only one; choose "
                "another of `cardprof events gpu`"
            )
        conflicting = [other for other in chosen if self.passes([other, name]) != 1] or chosen
        return (
            f"{name} and {', '.join(conflicting)} need two passes over a kernel, and sampling has "
            "only one; record them in separate sessions, or with --analysis gpu-kernels"
        )

    def listed(self, pattern: str) -> Iterator[tuple[str, str]]:
        """Yields the name and description of each metric that matches. "gpu" matches all."""
        for bare, suffix in self.suffixes.items():
            if pattern == "gpu" or pattern in (bare + suffix).lower():
                yield bare + suffix, self.described(bare)[0]
