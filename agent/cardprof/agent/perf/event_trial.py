"""Tries events on the agent itself, and turns Linux's one-word refusals into causes."""

import errno
import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from cardprof.agent.perf.pmus import Encoding, online_cpus
from cardprof.agent.system_calls import perf_event_open
from cardprof.common.errors import CardprofError
from cardprof.common.perf_abi import PRECISE_SHIFT, Attributes, EventType, Flag

DENIED = (errno.EACCES, errno.EPERM)
EVERY_PROCESS = -1
PRECISE = 3 << PRECISE_SHIFT
LEVELS = int(Flag.EXCLUDE_USER | Flag.EXCLUDE_KERNEL | Flag.EXCLUDE_HV)


@dataclass
class Choice:
    """An event with all its attributes, ready to open."""

    name: str
    attributes: Attributes
    encoding: Encoding
    is_member: bool = False  # Of the group of the choice before it.

    @property
    def is_counted(self) -> bool:
        return not self.attributes.period_or_frequency

    def refusal(self, attributes: Attributes | None = None) -> int:
        """Returns the errno with which Linux refuses it, or these attributes in its place, or 0."""
        pid = EVERY_PROCESS if self.encoding.is_uncore else 0
        return refusal(attributes or self.attributes, pid, self.encoding.cpus)


def setting(name: str) -> int:
    """Returns the number in /proc/sys/kernel/NAME."""
    try:
        return int(Path("/proc/sys/kernel", name).read_text())
    except FileNotFoundError:
        raise CardprofError(
            "this Linux has no perf events; build it with CONFIG_PERF_EVENTS"
        ) from None


def changed(attributes: Attributes, add: int = 0, remove: int = 0) -> Attributes:
    """Returns a copy of the attributes, with some flags added and some removed."""
    copy = Attributes.from_buffer_copy(attributes)
    copy.flags = copy.flags & ~int(remove) | add
    return copy


def refusal(attributes: Attributes, pid: int = 0, cpus: Sequence[int] | None = None) -> int:
    """Returns the errno with which the first of the CPUs refuses the event, or 0."""
    try:
        cpu = (cpus or online_cpus())[0]
        os.close(perf_event_open(changed(attributes, Flag.DISABLED), pid, cpu))
    except OSError as error:
        return error.errno or errno.EINVAL
    return 0


def denial(whole_card: bool = False) -> CardprofError:
    """Returns the error for an agent that may not sample, with the remedy."""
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


def needs_privilege(level: int) -> str:
    """Returns the end of a message about an event that needs this perf_event_paranoid."""
    return (
        f"perf_event_paranoid is {setting('perf_event_paranoid')}; run `sudo sysctl "
        f"kernel.perf_event_paranoid={level}`, or give the agent CAP_PERFMON"
    )


def as_counter(attributes: Attributes) -> Attributes:
    """Returns the attributes that count the same event without sampling it."""
    return Attributes(
        type=attributes.type,
        config=attributes.config,
        config1=attributes.config1,
        config2=attributes.config2,
        flags=attributes.flags & (LEVELS | Flag.EXCLUDE_HOST | Flag.EXCLUDE_GUEST | Flag.PINNED),
    )


def problem(choice: Choice, has_pmu: bool) -> str:
    """Returns why the event does not open and, after a semicolon, what would. Empty if it opens."""
    if not (code := choice.refusal()):
        return ""
    wanted, encoding = choice.attributes, choice.encoding
    if code in DENIED:
        return needs_privilege(0 if encoding.is_uncore else 1)
    if precision := (wanted.flags & PRECISE) >> PRECISE_SHIFT:
        for less in reversed(range(precision)):
            if not choice.refusal(changed(wanted, less << PRECISE_SHIFT, PRECISE)):
                fix = f"use :{'p' * less}" if less else "leave out the p"
                return f"its PMU is not that precise; {fix}"
    counter = as_counter(wanted)
    if not choice.is_counted and not choice.refusal(counter):
        if code == errno.EINVAL and not wanted.flags & Flag.FREQ:
            return "its PMU refuses that period; try a longer one, or use --count"
        return "its PMU can only count it; use --count"
    if wanted.flags & LEVELS:
        unfiltered = choice.refusal(changed(counter, remove=LEVELS))
        if not unfiltered:
            return "its PMU cannot tell user space from Linux; leave out :u, :k and :h"
        if unfiltered in DENIED and encoding.type > EventType.RAW:
            return f"its PMU may not tell user space from Linux, and {needs_privilege(1)}"
    if code == errno.EBUSY:
        return "another program has the PMU to itself; end that program"
    if not has_pmu and encoding.type in (EventType.HARDWARE, EventType.CACHE, EventType.RAW):
        return "the card has no hardware PMU; cpu-clock, page-faults and tracepoints need none"
    return f"its PMU does not offer it ({os.strerror(code)}); `cardprof events` lists what works"


def check_group(group: list[Choice]) -> None:
    """Raises unless the events fit on their PMU together. Each must be known to open alone."""
    first = group[0].encoding
    pid = EVERY_PROCESS if first.is_uncore else 0
    cpu, leader = (first.cpus or online_cpus())[0], -1
    with ExitStack() as opened:
        for fitted, choice in enumerate(group):
            # Arm leaves a disabled leader out when it checks the size, unless an exec enables it.
            flags = 0 if fitted else Flag.DISABLED | Flag.ENABLE_ON_EXEC
            try:
                descriptor = perf_event_open(changed(choice.attributes, flags), pid, cpu, leader)
            except OSError:
                raise CardprofError(
                    f"{choice.name} does not fit in the group of {group[0].name}: only its first "
                    f"{fitted} can be measured at once; split the group, or drop the braces to "
                    "let the events take turns"
                ) from None
            opened.callback(os.close, descriptor)
            leader = leader if fitted else descriptor
