"""Makes a trial of each combination of a sweep's settings."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from cardprof.common.errors import CardprofError, UsageError
from cardprof.common.trials.value_types import ValueType
from cardprof.proto.trials_pb2 import Argument, Define, Numbers, Source, Trial
from cardprof.workbench import arguments, formulas
from cardprof.workbench.arguments import Generated, Given, Loaded, Scalar
from cardprof.workbench.formulas import Formula, Number
from cardprof.workbench.inputs import Inputs
from cardprof.workbench.settings import Settings

MOST_COMBINATIONS, MOST_TRIALS = 1_000_000, 20_000
_LARGEST_SIZE = 1 << 48
_SIZE_NAMES = [f"{size}_{axis}" for size in ("global", "local") for axis in "xyz"]
_Sizes = Sequence[Formula | int]


class _Names:
    """The values that formulas may use in one combination. Each is worked out when it is needed."""

    def __init__(
        self, defines: Mapping[str, str], given: Mapping[str, Given], sizes: Mapping[str, _Sizes]
    ) -> None:
        self.defines, self._given, self._sizes = defines, given, sizes
        self._asked: list[str] = []

    def __call__(self, name: str) -> Number:
        if name in self._asked:
            raise UsageError(f"{name} depends on itself, by way of {', '.join(self._asked)}")
        self._asked.append(name)
        try:
            found = self._formula(name)
            return found if isinstance(found, int) else found.value(self)
        finally:
            self._asked.pop()

    def _formula(self, name: str) -> Formula | int:
        if name in self.defines:
            try:
                return formulas.formula(self.defines[name], self.defines)
            except UsageError:
                value = self.defines[name]
                raise UsageError(f"a formula uses {name}, but {value} is no number") from None
        if isinstance(scalar := self._given.get(name), Scalar):
            return scalar.lanes[0]
        size, _, axis = name.partition("_")
        if not self._sizes[size]:
            raise UsageError(f"a formula uses {name}, so give --{size} a size")
        return (*self._sizes[size], 1, 1)["xyz".index(axis)]

    def count(self, what: str, formula: Formula | int, least: int = 1) -> int:
        value = formula if isinstance(formula, int) else formula.value(self)
        if not (least <= value <= _LARGEST_SIZE and value == int(value)):
            raise ValueError(f"{what} would be {value}")
        return int(value)


class Space:
    """`start` has what a saved launch gives to every trial, and `saved_defines` its defines."""

    def __init__(self, settings: Settings, start: Trial, saved_defines: Mapping[str, str]) -> None:
        self._start = start
        listed = arguments.assignments("-D", settings.defines, default="1")
        self.given_defines = list(listed)
        self._defines = {name: [value] for name, value in saved_defines.items()}
        self._defines |= {n: formulas.alternatives(text) or [""] for n, text in listed.items()}
        texts = arguments.assignments("--arg", settings.arguments)
        known = {*self._defines, *_SIZE_NAMES, *(n for n in texts if arguments.is_scalar(texts[n]))}
        self._given = {n: arguments.values_of(n, t, self._defines, known) for n, t in texts.items()}
        self._expected = arguments.assignments("--expect", settings.expected)
        buffers = [name for name in texts if name not in known]
        if not start.arguments and (strangers := [n for n in self._expected if n not in buffers]):
            raise UsageError(f"--expect {strangers[0]} names none of the buffers of --arg")
        self._globals = _sizes(settings.global_sizes, known) or [list(start.global_size)]
        self._locals = _sizes(settings.local_sizes, known) or [list(start.local_size)]
        self._shared = formulas.formula(settings.shared or "0", known)
        self._conditions = [formulas.formula(each, known) for each in settings.conditions]
        lists = (formulas.alternatives(each, "<>") for each in settings.kernels)
        self.kernels = list(dict.fromkeys(itertools.chain(*lists)))
        self._problems: dict[object, int] = {}

    def trials(self, sources: Sequence[Source], inputs: Inputs) -> list[Trial]:
        """Returns the trials, numbered so that the first has the first value of every list."""
        axes: list[Sequence[Any]] = [*self._given.values(), range(len(sources)), self.kernels]
        axes += [*self._defines.values(), self._globals, self._locals]
        if (count := math.prod(map(len, axes))) > MOST_COMBINATIONS:
            raise CardprofError(
                f"there are {count:,} combinations, over the limit of {MOST_COMBINATIONS:,}; try "
                "fewer values"
            )
        found = list(itertools.islice(self._trials(axes, sources, inputs), MOST_TRIALS + 1))
        if len(found) > MOST_TRIALS:
            raise CardprofError(
                f"there are over {MOST_TRIALS:,} trials, which is the limit; try fewer values, or "
                "narrow them with --only"
            )
        if not found:
            raise CardprofError(f"none of the {count:,} combinations meets --only")
        return found

    def _trials(
        self, axes: list[Sequence[Any]], sources: Sequence[Source], inputs: Inputs
    ) -> Iterator[Trial]:
        numbers = itertools.count(1)
        for values in itertools.product(*axes):
            given = dict(zip(self._given, values, strict=False))
            source, kernel, *defined, whole, local = values[len(given) :]
            defines = dict(zip(self._defines, defined, strict=True))
            names = _Names(defines, given, {"global": whole, "local": local})
            try:
                if not all(condition.value(names) for condition in self._conditions):
                    continue
            except ArithmeticError:
                continue
            trial = Trial(number=next(numbers), source=source, kernel=kernel)
            trial.source_name = sources[source].name
            trial.defines.extend(Define(name=name, value=value) for name, value in defines.items())
            try:
                self._add_sizes(trial, names, whole, local)
                self._add_arguments(trial, names, given, sources[source], inputs)
            except (ArithmeticError, ValueError) as error:
                is_zero = isinstance(error, ZeroDivisionError)
                trial.fault = "a formula divides by zero" if is_zero else str(error)
            trial.problem = self._problem_of(trial)
            yield trial

    def _add_sizes(self, trial: Trial, names: _Names, whole: _Sizes, local: _Sizes) -> None:
        trial.global_size.extend(names.count("the global size", each) for each in whole)
        trial.local_size.extend(names.count("the local size", each) for each in local)
        if whole and local and len(whole) != len(local):
            raise ValueError("the global and the local size have different numbers of dimensions")
        if len(self._start.global_offset) == len(whole):
            trial.global_offset.extend(self._start.global_offset)
        trial.shared_bytes = names.count("--shared", self._shared, least=0)

    def _add_arguments(
        self, trial: Trial, names: _Names, given: dict[str, Given], source: Source, inputs: Inputs
    ) -> None:
        trial.arguments.extend(self._start.arguments)
        kinds: dict[str, ValueType | None] = {}
        for name, value in given.items():
            spelt = names.defines.get(value.type, value.type)
            kind = kinds[name] = ValueType.named(spelt, pads_three=source.language != Source.CUDA)
            if spelt and not kind:
                raise ValueError(f"{name}: {spelt} is not a type such as float, uint or double4")
            try:
                argument = trial.arguments.add()
                argument.CopyFrom(_argument(name, value, kind, names, inputs))
                argument.name, argument.type = name, kind.name if kind else argument.type
            except ValueError as error:
                raise ValueError(f"{name}: {error}") from None
        types = {each.name: ValueType.named(each.type) for each in trial.arguments}
        for name, path in self._expected.items():
            kind = types.get(name)
            trial.expected.append(inputs.loaded(Path(path), kind.element if kind else None))
            trial.expected[-1].name = name

    def _problem_of(self, trial: Trial) -> int:
        scalars = tuple(tuple(each.numbers.lanes) for each in trial.arguments)
        largest = max(((each.buffer.bytes, each.type) for each in trial.arguments), default=None)
        key = () if trial.fault else (scalars, largest)
        if trial.fault and self._problems:  # It has no output or time to compare.
            return len(self._problems)
        return self._problems.setdefault(key, len(self._problems) + 1)


def _sizes(texts: Sequence[str], known: set[str]) -> list[_Sizes]:
    values = formulas.alternatives(",".join(texts))
    return [[] if each.lower() == "auto" else formulas.dimensions(each, known) for each in values]


def _argument(
    name: str, value: Given, kind: ValueType | None, names: _Names, inputs: Inputs
) -> Argument:
    if isinstance(value, Loaded):
        return inputs.loaded(value.path, kind.element if kind else None)
    if isinstance(value, Generated):
        assert kind
        count = names.count("its length", value.count)
        if value.fill == "local":
            return Argument(local_bytes=count * kind.size)
        numbers = tuple(_tidy(each.value(names)) for each in value.numbers)
        return Argument(buffer=inputs.generated(name, kind, count, value.fill, numbers))
    return Argument(numbers=Numbers(lanes=[str(_tidy(lane.value(names))) for lane in value.lanes]))


def _tidy(number: Number) -> Number:
    """Returns a whole number as one, so that 1e6 suits an integer."""
    is_whole = isinstance(number, float) and number.is_integer() and 0 < abs(number) < 2**53
    return int(number) if is_whole else number
