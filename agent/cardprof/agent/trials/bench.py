"""Builds, checks and launches trials on a device. It runs in the worker."""

from dataclasses import dataclass, field

from cardprof.agent.trials import binding, comparison
from cardprof.agent.trials.buffers import GUARD, Buffers, Content, Held, InFile, loaded, size_of
from cardprof.agent.trials.device import (
    Kernel,
    LocalMemory,
    NoSuchKernel,
    TrialFailed,
    Value,
    open_device,
)
from cardprof.common.trials import build_logs
from cardprof.common.trials.value_types import ValueType
from cardprof.proto.trials_pb2 import Argument, Job, Mismatch, Outcome, Parameter, Trial

_KEPT_REFERENCES = 4
_NOT_PASSABLE = ("image", "sampler_t", "pipe", "queue_t")


@dataclass
class _Prepared:
    """A trial that is ready to be launched."""

    trial: Trial
    kernel: Kernel
    values: list[Value | str] = field(default_factory=list)  # A buffer is there by its name.
    buffers: dict[str, tuple[Parameter, Argument]] = field(default_factory=dict)
    is_as_saved: bool = False  # Whether it has the very inputs of a saved launch.
    written: list[str] | None = None  # The buffers that it changes, once it has run.


@dataclass
class _Run:
    """What one launch did."""

    time_ns: float
    contents: dict[str, Content]  # Of every buffer afterwards.
    overrun: list[str]


class Bench:
    def __init__(self, job: Job) -> None:
        self._job, self.device = job, open_device(job)
        self._buffers = Buffers(self.device)
        self._prepared: dict[int, _Prepared] = {}
        self._references: dict[int, dict[str, Content]] = {}  # By trial, as in `_Run.contents`.
        self._saved_types: dict[str, ValueType | None] = {}

    def device_name(self) -> str:
        return self.device.name

    def caches_builds(self) -> bool:
        return self.device.caches_builds

    def device_note(self) -> str:
        return self.device.note

    def signature(self, trial: Trial) -> Mismatch:
        """Returns the kernel's parameters, and what the trial lacks or has too much of."""
        pairs = binding.pairs(self._kernel(trial), trial)
        used = {argument.name for _, argument in pairs if argument}
        return Mismatch(
            kernel=trial.kernel,
            parameters=[parameter for parameter, _ in pairs],
            missing=[n for n, (_, argument) in enumerate(pairs) if not argument],
            unknown=[each.name for each in trial.arguments if each.name and each.name not in used],
            lacks_global_size=not trial.global_size,
        )

    def build(self, trial: Trial) -> None:
        if trial.number not in self._prepared:
            self._prepared[trial.number] = self._prepare(trial)

    def forget(self) -> None:
        """Frees all builds."""
        self._prepared.clear()
        self.device.forget_builds()

    def knows(self, reference: Trial) -> bool:
        """Returns whether `check` can use this reference without its being built."""
        return reference.number in self._references

    def check(self, trial: Trial, reference: Trial | None) -> tuple[Outcome, bool]:
        """Launches a built trial once. Returns its outcome, and whether it wrote out of bounds."""
        prepared = self._prepared[trial.number]
        run = self._run(prepared)
        outcome = Outcome(trial=trial, writes=bool(prepared.written))
        outcome.resources.CopyFrom(self.device.resources(prepared.kernel, trial))
        outcome.times.repeats = 1
        outcome.times.median_ns = outcome.times.low_ns = outcome.times.high_ns = run.time_ns
        if run.overrun:
            outcome.status = Outcome.WRONG
            outcome.reason = f"it writes past the end of {' and '.join(run.overrun)}"
            return outcome, True
        origin, wanted = self._wanted(prepared, reference)
        if not origin:
            self._remember(trial, run.contents)
        sizes = {name: size_of(content) for name, content in run.contents.items()}
        comparable = [name for name in wanted if size_of(wanted[name]) == sizes.get(name)]
        if origin == "--expect" and (unfit := sorted(wanted.keys() - comparable)):
            raise TrialFailed(f"it has no buffer {unfit[0]} of the size of that in --expect")
        if comparable and (origin == "--expect" or {*comparable} >= {*(prepared.written or ())}):
            outcome.checked_against = origin
        for name in comparable:
            if found := self._difference(prepared, name, run.contents[name], wanted[name]):
                outcome.status, outcome.checked_against = Outcome.WRONG, origin
                outcome.reason = f"against {origin}, {found}"
                break
        return outcome, False

    def time(self, trial: Trial) -> float:
        """Returns the nanoseconds of one launch of a built trial, on fresh inputs."""
        prepared = self._prepared[trial.number]
        if prepared.written is None:
            self._run(prepared)
        return self._launch(prepared)[0]

    def _kernel(self, trial: Trial) -> Kernel:
        source = self._job.sources[trial.source]
        try:
            return self.device.kernel(source, trial)
        except NoSuchKernel as others:
            has = f", only {others}" if str(others) else ""
            raise NoSuchKernel(f"{source.name} has no kernel {trial.kernel}{has}") from None

    def _prepare(self, trial: Trial) -> _Prepared:
        prepared = _Prepared(trial, self._kernel(trial))
        for define in trial.defines:
            if build_logs.is_redefined(prepared.kernel.log, define.name):
                raise TrialFailed(
                    f"the source defines {define.name} itself, so -D has no effect; put "
                    f"#ifndef {define.name} around that"
                )
        saved = binding.saved_arguments(trial)
        prepared.is_as_saved = bool(saved)
        for place, (parameter, argument) in enumerate(binding.pairs(prepared.kernel, trial)):
            if not argument:
                raise TrialFailed(f"it needs --arg {parameter.name or f'number {place + 1}'}")
            value = self._value(trial, parameter, argument)
            prepared.values.append(value)
            if isinstance(value, str):
                prepared.buffers[value] = parameter, argument
            is_replaced = place in saved and not argument.HasField("position")
            if is_replaced and not isinstance(value, LocalMemory) and value != saved[place].raw:
                prepared.is_as_saved = False
        return prepared

    def _value(self, trial: Trial, parameter: Parameter, argument: Argument) -> Value | str:
        name, form = binding.name_of(parameter, argument), argument.WhichOneof("value")
        if parameter.type.startswith(_NOT_PASSABLE):
            raise TrialFailed(f"{name} has the type {parameter.type}, which sweep cannot pass")
        is_pointer = form in ("buffer", "local_bytes")
        if form == "raw":
            return argument.raw
        if parameter.space and is_pointer == (parameter.space == Parameter.VALUE):
            example = "1" if is_pointer else f"{parameter.type}[4096]"
            what = "a value" if is_pointer else "a pointer"
            raise TrialFailed(f"{name} is {what}, so give something like --arg '{name}={example}'")
        if form == "local_bytes" or parameter.space == Parameter.LOCAL:
            return LocalMemory(argument.local_bytes or argument.buffer.bytes)
        stated, declared = (self._type(each.type) for each in (argument, parameter))
        if stated and declared and not stated.reads_like(declared):
            raise TrialFailed(f"{name} is given as {stated.name}, but is {declared.name}")
        if is_pointer:
            if parameter.bytes not in (0, 8):
                raise TrialFailed(f"{name} is given as a buffer, but has {parameter.bytes} bytes")
            return name
        if stated and declared and stated.lanes != declared.lanes:
            stated = None  # One number is to fill all lanes.
        if not (kind := stated or declared or self._typedef(trial, parameter)):
            raise TrialFailed(f"the type of {name} is unknown, so state it as in {name}=int:100")
        if parameter.bytes not in (0, kind.size):
            raise TrialFailed(f"{name} is given as {kind.name}, but has {parameter.bytes} bytes")
        try:
            return kind.packed(argument.numbers.lanes)
        except ValueError as error:
            raise TrialFailed(f"{name}: {error}") from None

    def _type(self, name: str) -> ValueType | None:
        return ValueType.named(name, self.device.pads_three)

    def _typedef(self, trial: Trial, parameter: Parameter) -> ValueType | None:
        source = self._job.sources[trial.source]
        return self.device.type_named(source, trial, parameter.type) if parameter.type else None

    def _difference(self, prepared: _Prepared, name: str, got: Content, wanted: Content) -> str:
        if got == wanted:
            return ""
        got, wanted = loaded(got), loaded(wanted)
        if got == wanted:
            return ""
        tolerance = self._job.tolerance if self._job.HasField("tolerance") else None
        kind = self._element_type(prepared, name)
        return comparison.difference(name, got, wanted, kind, tolerance)

    def _element_type(self, prepared: _Prepared, name: str) -> ValueType:
        parameter, argument = prepared.buffers[name]
        if kind := self._type(parameter.type) or self._type(argument.type):
            return kind
        if name not in self._saved_types:  # Saved data has one type, whatever the defines.
            self._saved_types[name] = self._typedef(prepared.trial, parameter)
        return self._saved_types[name] or comparison.BYTES

    def _launch(self, prepared: _Prepared) -> tuple[float, dict[str, Held]]:
        """Returns a launch's time, and the buffers that it had."""
        wanted = [(name, argument.buffer) for name, (_, argument) in prepared.buffers.items()]
        held = dict(zip(prepared.buffers, self._buffers.fresh(wanted), strict=True))
        for name in held if prepared.written is None else prepared.written:
            held[name].is_changed = True
        values = [held[each].memory if isinstance(each, str) else each for each in prepared.values]
        return self.device.launch(prepared.kernel, values, prepared.trial), held

    def _run(self, prepared: _Prepared) -> _Run:
        """Launches a trial, and reads all its buffers."""
        prepared.written = None
        time_ns, buffers = self._launch(prepared)
        run, written = _Run(time_ns, {}, []), []
        for name, held in buffers.items():
            content = self.device.read(held.memory, len(held.initial))
            held.is_changed = content != held.initial
            if held.is_changed:
                written.append(name)
            if not content.endswith(GUARD):
                run.overrun.append(name)
            del content[held.size :]
            unchanged = InFile(prepared.buffers[name][1].buffer.file, held.size)
            run.contents[name] = content if held.is_changed else unchanged
        prepared.written = written
        return run

    def _wanted(
        self, prepared: _Prepared, reference: Trial | None
    ) -> tuple[str, dict[str, Content]]:
        """Returns where the right contents come from, and those contents by buffer."""
        if expected := prepared.trial.expected:
            return "--expect", {e.name: InFile(e.buffer.file, e.buffer.bytes) for e in expected}
        if prepared.is_as_saved:
            saved = {n: a.buffer for n, (_, a) in prepared.buffers.items() if a.buffer.after}
            return "the saved launch", {n: InFile(b.after, b.bytes) for n, b in saved.items()}
        if not reference:
            return "", {}
        if reference.number not in self._references:
            self._remember(reference, self._run(self._prepared[reference.number]).contents)
        return f"trial {reference.number}", self._references[reference.number]

    def _remember(self, trial: Trial, contents: dict[str, Content]) -> None:
        self._references[trial.number] = contents
        if len(self._references) > _KEPT_REFERENCES:
            del self._references[next(iter(self._references))]
