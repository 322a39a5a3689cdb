"""Turns a plan into perf attributes that this card accepts, or says why there are none."""

import errno
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from cardprof.agent.ring import dummy_attributes
from cardprof.agent.system_calls import perf_event_open
from cardprof.common import perf_abi
from cardprof.common.errors import CardprofError
from cardprof.common.perf_abi import Attributes, EventType, Flag, Sample
from cardprof.proto.agent_pb2 import Plan

DEFAULT_FREQUENCY_HZ = 997  # A prime, so that sampling does not keep step with periodic work.
DEFAULT_STACK_BYTES = 8192
MAX_STACK_BYTES = 65528
# The general registers, without x86's flags and segments.
_UNWIND_REGISTERS = {"x86_64": 0xFF01FF, "aarch64": (1 << 33) - 1}
_DENIED = (errno.EACCES, errno.EPERM)

Note = Callable[[str], None]


@dataclass
class Choice:
    name: str
    attributes: Attributes


def setting(name: str) -> int:
    try:
        return int(Path("/proc/sys/kernel", name).read_text())
    except FileNotFoundError:
        raise CardprofError(
            "this Linux has no perf events; build it with CONFIG_PERF_EVENTS"
        ) from None


def online_cpus() -> list[int]:
    spans = Path("/sys/devices/system/cpu/online").read_text().split(",")
    bounds = (span.split("-") for span in spans)
    return [cpu for bound in bounds for cpu in range(int(bound[0]), int(bound[-1]) + 1)]


def refusal(attributes: Attributes, pid: int = 0) -> int:
    """The errno with which some CPU refuses the event, or 0."""
    trial = Attributes.from_buffer_copy(attributes)
    trial.flags |= Flag.DISABLED
    try:
        for cpu in online_cpus():
            os.close(perf_event_open(trial, pid, cpu))
    except OSError as error:
        return error.errno or errno.EINVAL
    return 0


def denial(whole_card: bool = False) -> CardprofError:
    level = setting("perf_event_paranoid")
    needed = 0 if whole_card else 2
    what = "every process" if whole_card else "anything"
    if level <= needed:
        return CardprofError(
            f"may not sample {what}, though perf_event_paranoid is {level}: a seccomp filter or "
            "security module forbids perf_event_open; start a container with `--cap-add PERFMON`, "
            "or add perf_event_open to the unit's SystemCallFilter"
        )
    return CardprofError(
        f"may not sample {what}: perf_event_paranoid is {level}; run "
        f"`sudo sysctl kernel.perf_event_paranoid={needed}`, or give the agent "
        + ("CAP_SYS_ADMIN" if level > 2 else "CAP_PERFMON")
    )


def side_band_attributes() -> Attributes:
    wanted = Flag.MMAP | Flag.MMAP2 | Flag.COMM | Flag.COMM_EXEC | Flag.TASK | Flag.SAMPLE_ID_ALL
    attributes = dummy_attributes(wanted)
    attributes.sample_type = Sample.TID | Sample.TIME
    if code := refusal(attributes):
        if code in _DENIED:
            raise denial()
        raise CardprofError(f"this Linux offers no perf events ({os.strerror(code)})")
    attributes.flags |= Flag.BUILD_ID  # Linux 5.12
    if refusal(attributes):
        attributes.flags &= ~int(Flag.BUILD_ID)
    attributes.read_format = perf_abi.FORMAT_LOST  # Linux 6.0
    if refusal(attributes):
        attributes.read_format = 0
    return attributes


def choose(plan: Plan, read_format: int, note: Note) -> list[Choice]:
    base = _common_attributes(plan, note)
    base.read_format = read_format
    if len(plan.events) > 1:
        base.sample_type |= Sample.IDENTIFIER
    privileged = _named("cpu-clock", base).attributes
    if refusal(privileged) in _DENIED:
        base.flags |= Flag.EXCLUDE_KERNEL | Flag.EXCLUDE_HV | Flag.EXCLUDE_CALLCHAIN_KERNEL
        note(
            f"Time in Linux itself was left out: perf_event_paranoid is "
            f"{setting('perf_event_paranoid')}. To include it, run "
            "`sudo sysctl kernel.perf_event_paranoid=1`, or give the agent CAP_PERFMON."
        )
    if not plan.events:
        if not refusal((cycles := _named("cycles", base)).attributes):
            return [cycles]
        note("This card has no hardware counter that can sample cycles, so cpu-clock was sampled.")
    choices = [_named(name, base) for name in plan.events or ["cpu-clock"]]
    for choice in choices:
        if code := refusal(choice.attributes):
            raise CardprofError(
                f"this card cannot sample {choice.name} ({os.strerror(code)}); "
                "cpu-clock needs no hardware counter"
            )
    return choices


def _named(name: str, base: Attributes) -> Choice:
    attributes = Attributes.from_buffer_copy(base)
    if name in perf_abi.HARDWARE_EVENTS:
        attributes.type = EventType.HARDWARE
        attributes.config = perf_abi.HARDWARE_EVENTS.index(name)
    elif name in perf_abi.SOFTWARE_EVENTS:
        attributes.type = EventType.SOFTWARE
        attributes.config = perf_abi.SOFTWARE_EVENTS.index(name)
        attributes.flags |= Flag.EXCLUDE_IDLE
    else:
        known = ", ".join(perf_abi.HARDWARE_EVENTS + perf_abi.SOFTWARE_EVENTS[:-1])
        raise CardprofError(f"there is no event called {name!r}; choose from {known}")
    return Choice(name, attributes)


def _common_attributes(plan: Plan, note: Note) -> Attributes:
    limit = setting("perf_event_max_sample_rate")
    if plan.frequency_hz > limit:
        raise CardprofError(
            f"this card samples at most {limit} times a second; use `-F {limit}`, "
            "or raise kernel.perf_event_max_sample_rate"
        )
    if not plan.frequency_hz and limit < DEFAULT_FREQUENCY_HZ:
        note(f"Sampled at only {limit} Hz, this card's kernel.perf_event_max_sample_rate.")
    attributes = Attributes(
        period_or_frequency=plan.frequency_hz or min(DEFAULT_FREQUENCY_HZ, limit),
        sample_type=Sample.IP | Sample.TID | Sample.TIME | Sample.CPU | Sample.PERIOD,
        flags=Flag.FREQ | Flag.USE_CLOCKID,
        clock=time.CLOCK_MONOTONIC,
    )
    if plan.call_graph != Plan.NONE:
        attributes.sample_type |= Sample.CALLCHAIN
    if plan.call_graph == Plan.DWARF:
        if (machine := os.uname().machine) not in _UNWIND_REGISTERS:
            raise CardprofError(f"DWARF stacks are not supported on {machine}; use --call-graph fp")
        attributes.sample_type |= Sample.REGS_USER | Sample.STACK_USER
        attributes.flags |= Flag.EXCLUDE_CALLCHAIN_USER
        attributes.user_registers = _UNWIND_REGISTERS[machine]
        wanted = plan.stack_bytes or DEFAULT_STACK_BYTES
        attributes.user_stack_bytes = min(wanted + 7 & ~7, MAX_STACK_BYTES)
    return attributes
