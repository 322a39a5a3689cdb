"""Turns one spelled event into perf attributes, at the plan's rate and with its call stacks."""

import os
import time
from collections.abc import Callable
from functools import cached_property

from cardprof.agent.perf import event_names, event_trial
from cardprof.agent.perf.event_names import CORE_TYPE_SHIFT, Names
from cardprof.agent.perf.event_trial import (
    DENIED,
    LEVELS,
    PRECISE,
    Choice,
    changed,
    refusal,
    setting,
)
from cardprof.agent.perf.pmus import Encoding
from cardprof.common import event_spelling
from cardprof.common.errors import CardprofError
from cardprof.common.event_spelling import Spelled
from cardprof.common.perf_abi import PRECISE_SHIFT, Attributes, EventType, Flag, Sample
from cardprof.proto.agent_pb2 import Plan

DEFAULT_FREQUENCY_HZ = 997  # A prime, so that sampling does not keep step with periodic work.
DEFAULT_STACK_BYTES = 8192
MAX_STACK_BYTES = 65528
# The general registers, without x86's flags and segments.
_UNWIND_REGISTERS = {"x86_64": 0xFF01FF, "aarch64": (1 << 33) - 1}
# Such events come in bursts, which Linux's search for a frequency credits to the wrong code.
_BURST_PERIODS = {"page-faults": 17, "minor-faults": 17}
_ONLY_IN_LINUX = ("context-switches", "cpu-migrations")
_SHORTEST_CLOCK_PERIOD_NS = 10_000  # Linux silently lengthens a shorter one.
_TERMS_OF_EVERY_EVENT = ("name", "period", "freq")
_LEVELS = {"u": Flag.EXCLUDE_USER, "k": Flag.EXCLUDE_KERNEL, "h": Flag.EXCLUDE_HV}
_FLAGS = {"G": Flag.EXCLUDE_HOST, "H": Flag.EXCLUDE_GUEST, "I": Flag.EXCLUDE_IDLE, "D": Flag.PINNED}

Note = Callable[[str], None]


class Builder:
    """Makes the choices for one plan's events."""

    def __init__(self, plan: Plan, read_format: int, note: Note, names: Names) -> None:
        self.names = names
        self._plan, self._note = plan, note
        self._rate_limit = setting("perf_event_max_sample_rate")
        self._sampling = _sampling_attributes(plan)
        self._sampling.read_format = read_format
        self.sees_linux = refusal(Attributes(type=EventType.SOFTWARE)) not in DENIED

    @cached_property
    def has_pmu(self) -> bool:
        cycles = Attributes(type=EventType.HARDWARE, flags=Flag.EXCLUDE_KERNEL | Flag.EXCLUDE_HV)
        return bool(self.names.cores) or not refusal(cycles)

    def build(self, event: Spelled, counted: bool) -> list[Choice]:
        """Returns a choice for each PMU that has the event. Raises unless all of them open."""
        terms = {
            term: value for term, value in event.terms.items() if term not in _TERMS_OF_EVERY_EVENT
        }
        choices = [self._one(event, e, counted) for e in self.names.encode(event.name, terms)]
        for choice in choices:
            if cause := self._problem(choice):
                verb = "count" if choice.is_counted else "sample"
                raise CardprofError(f"cannot {verb} {choice.name}: {cause}")
        return choices

    def _problem(self, choice: Choice) -> str:
        """Returns why the event cannot be used, or nothing if it can."""
        if choice.encoding.name in _ONLY_IN_LINUX and choice.attributes.flags & Flag.EXCLUDE_KERNEL:
            if self.sees_linux:
                return "they happen in Linux, so :u sees none; leave it out"
            return f"they happen in Linux, and {event_trial.needs_privilege(1)}"
        return event_trial.problem(choice, self.has_pmu)

    def _one(self, event: Spelled, encoding: Encoding, counted: bool) -> Choice:
        attributes = changed(self._sampling, self._flags(event.modifiers, encoding))
        attributes.type, attributes.config = encoding.type, encoding.config
        attributes.config1, attributes.config2 = encoding.config1, encoding.config2
        if counted or encoding.is_uncore:
            if "period" in event.terms or "freq" in event.terms:
                raise CardprofError(f"{encoding.name} is only counted, so it takes no rate")
            attributes = event_trial.as_counter(attributes)
        else:
            self._set_rate(attributes, event, encoding)
        choice = Choice(_name(event, encoding), attributes, encoding)
        if encoding.core_type and encoding.type in event_names.ON_CORES and choice.refusal():
            # Before Linux 6.6, Arm's PMUs know the type of core only from the CPU.
            plain = changed(attributes)
            plain.config &= (1 << CORE_TYPE_SHIFT) - 1
            if encoding.type != EventType.RAW and not choice.refusal(plain):
                choice.attributes = plain
        if "P" in event.modifiers and not choice.is_counted:
            levels = (changed(choice.attributes, n << PRECISE_SHIFT, PRECISE) for n in (3, 2, 1))
            choice.attributes = next((a for a in levels if not choice.refusal(a)), attributes)
        return choice

    def _flags(self, modifiers: str, encoding: Encoding) -> int:
        if modifiers.count("p") > 3:
            raise event_spelling.unknown_modifiers(modifiers)
        flags = modifiers.count("p") << PRECISE_SHIFT
        flags |= sum(flag for letter, flag in _FLAGS.items() if letter in modifiers)
        if "G" in modifiers and "H" in modifiers:
            flags &= ~int(Flag.EXCLUDE_HOST | Flag.EXCLUDE_GUEST)
        if encoding.type == EventType.SOFTWARE:
            flags |= Flag.EXCLUDE_IDLE
        if not self.sees_linux:  # New versions of Linux refuse the event otherwise.
            flags |= Flag.EXCLUDE_CALLCHAIN_KERNEL
        if levels := sum(flag for letter, flag in _LEVELS.items() if letter in modifiers):
            return flags | LEVELS & ~levels
        if self.sees_linux or encoding.is_uncore:
            return flags
        self._note(
            f"Time in Linux itself was left out: perf_event_paranoid is "
            f"{setting('perf_event_paranoid')}. To include it, run "
            "`sudo sysctl kernel.perf_event_paranoid=1`, or give the agent CAP_PERFMON."
        )
        return flags | Flag.EXCLUDE_KERNEL | Flag.EXCLUDE_HV

    def _set_rate(self, attributes: Attributes, event: Spelled, encoding: Encoding) -> None:
        period, frequency = self._rate(event, encoding)
        if frequency > self._rate_limit:
            raise CardprofError(
                f"this card samples at most {self._rate_limit} times a second; use "
                f"`-F {self._rate_limit}`, or raise kernel.perf_event_max_sample_rate"
            )
        if encoding.unit == "ns" and 0 < period < _SHORTEST_CLOCK_PERIOD_NS:
            raise CardprofError(
                f"the period of {encoding.name} is in nanoseconds; use at least "
                f"{_SHORTEST_CLOCK_PERIOD_NS}"
            )
        attributes.period_or_frequency = period or frequency
        # With a fixed period, asking for it in samples makes software events sample every time.
        if frequency:
            attributes.flags |= Flag.FREQ
            attributes.sample_type |= Sample.PERIOD

    def _rate(self, event: Spelled, encoding: Encoding) -> tuple[int, int]:
        """Returns a period and a frequency, one of which is 0."""
        if given := [term for term in ("period", "freq") if term in event.terms]:
            rate = event_spelling.number(given[0], event.terms[given[0]])
            if len(given) > 1 or not 0 < rate < 1 << 63:
                raise CardprofError(f"give {encoding.name} one period or one freq, of at least 1")
            return (rate, 0) if given == ["period"] else (0, rate)
        if self._plan.period or self._plan.frequency_hz:
            return (self._plan.period, 0) if self._plan.period else (0, self._plan.frequency_hz)
        if encoding.type in (EventType.SOFTWARE, EventType.TRACEPOINT) and encoding.unit != "ns":
            return _BURST_PERIODS.get(encoding.name, 1), 0
        # Linux applies its limit to each tick, and so throttles a rate that is only near it.
        if (frequency := max(self._rate_limit // 2, 1)) < DEFAULT_FREQUENCY_HZ:
            self._note(
                f"Sampled at only {frequency} Hz, because this card's "
                f"kernel.perf_event_max_sample_rate is {self._rate_limit}."
            )
        return 0, min(DEFAULT_FREQUENCY_HZ, frequency)


def _name(event: Spelled, encoding: Encoding) -> str:
    if given := event.terms.get("name"):
        return f"{encoding.core_type}/{given}/" if encoding.core_type else given
    colon = ":" if event.modifiers and not encoding.name.endswith("/") else ""
    return encoding.name + colon + event.modifiers


def is_sparse(plan: Plan) -> bool:
    """Returns whether the plan asks for sparse stacks, and this card's CPUs can have them."""
    return plan.call_graph == Plan.SPARSE and os.uname().machine in _UNWIND_REGISTERS


def _sampling_attributes(plan: Plan) -> Attributes:
    attributes = Attributes(
        sample_type=Sample.IP | Sample.TID | Sample.TIME | Sample.CPU,
        flags=Flag.USE_CLOCKID,
        clock=time.CLOCK_MONOTONIC,
    )
    if plan.call_graph != Plan.NONE:
        attributes.sample_type |= Sample.CALLCHAIN
    if is_sparse(plan):  # Its call chain goes on where the copy ends.
        attributes.sample_type |= Sample.REGS_USER | Sample.STACK_USER
        attributes.user_registers = _UNWIND_REGISTERS[os.uname().machine]
        attributes.user_stack_bytes = MAX_STACK_BYTES
    if plan.call_graph == Plan.DWARF:
        if (machine := os.uname().machine) not in _UNWIND_REGISTERS:
            raise CardprofError(f"DWARF stacks are not supported on {machine}; use --call-graph fp")
        attributes.sample_type |= Sample.REGS_USER | Sample.STACK_USER
        attributes.flags |= Flag.EXCLUDE_CALLCHAIN_USER
        attributes.user_registers = _UNWIND_REGISTERS[machine]
        wanted = plan.stack_bytes or DEFAULT_STACK_BYTES
        attributes.user_stack_bytes = min(wanted + 7 & ~7, MAX_STACK_BYTES)
    return attributes
