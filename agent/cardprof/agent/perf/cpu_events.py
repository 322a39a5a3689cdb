"""The events of whole CPUs that sample young threads. agent/shims/ring/young.h explains them."""

import logging
import os
from collections.abc import Sequence
from typing import NamedTuple

from cardprof.agent.perf import ring_sizes
from cardprof.agent.perf.event_trial import EVERY_PROCESS, Choice, changed, refusal
from cardprof.agent.perf.open_event import OpenEvent
from cardprof.agent.perf.ring import Ring
from cardprof.common.errors import CardprofError
from cardprof.common.perf_abi import SOFTWARE_EVENTS, Attributes, EventType, Flag

log = logging.getLogger(__name__)

_FASTEST_HZ = 5000  # Above this, few threads are shorter than a period, and each sample costs.
_CPU_CLOCK, _TASK_CLOCK = (SOFTWARE_EVENTS.index(name) for name in ("cpu-clock", "task-clock"))
_WAKES_FOR_A_RING = 8


class CpuEvent(NamedTuple):
    """One CPU's event, which is disabled until a filter enables it."""

    choice: Choice
    descriptor: int
    ring: Ring


def _is_clock(attributes: Attributes) -> bool:
    return attributes.type == EventType.SOFTWARE and attributes.config in (_CPU_CLOCK, _TASK_CLOCK)


def _for_a_cpu(attributes: Attributes) -> Attributes:
    """Returns the attributes of a CPU's clock that samples only user mode.

    Unlike a thread's own event, a CPU's still fires while a thread exits, when its memory is half
    gone. Several versions of Linux crash if they take a stack then.
    """
    copy = changed(attributes, Flag.EXCLUDE_KERNEL | Flag.EXCLUDE_HV)
    copy.config = _CPU_CLOCK
    return copy


def choices_to_double(choices: Sequence[Choice]) -> list[Choice]:
    """Returns the choices that whole CPUs can sample too: the first event, if it is a clock.

    A CPU's own `cycles` would come first for the cycle counter, and push the program's event onto
    a general one. On the emulated card, that moved half of the samples into system calls.
    """
    if os.environ.get("CARDPROF_WHOLE_CPUS") == "0":
        return []
    return [
        choice
        for choice in [choice for choice in choices if not choice.is_counted][:1]
        if _is_clock(choice.attributes)
        and not choice.attributes.flags & Flag.EXCLUDE_USER
        and ring_sizes.samples_per_second(choice) <= _FASTEST_HZ
        and not refusal(_for_a_cpu(choice.attributes), EVERY_PROCESS, choice.encoding.cpus)
    ]


class CpuEvents:
    """An event and a ring for each CPU. Only the filters read these rings.

    They are apart from the program's rings, so that other programs' samples cannot fill those.
    There are none if the card has no room for them.
    """

    def __init__(self, choices: Sequence[Choice], sample_rings: Sequence[Ring]) -> None:
        self._events = [(c, OpenEvent(c.name, _for_a_cpu(c.attributes))) for c in choices]
        self._rings: list[Ring] = []
        self.opened: dict[int, CpuEvent] = {}  # By CPU.
        try:
            for choice, event in self._events:
                for beside in sample_rings:
                    if not choice.encoding.cpus or beside.cpu in choice.encoding.cpus:
                        self._open(choice, event, beside)
        except (OSError, CardprofError) as error:
            log.debug("whole CPUs are not sampled: %s", error)
            self.close()

    def _open(self, choice: Choice, event: OpenEvent, beside: Ring) -> None:
        self._rings.append(ring := Ring(beside.cpu, beside.size, beside.size // _WAKES_FOR_A_RING))
        descriptor = event.open(EVERY_PROCESS, ring.cpu, on_exec=False)
        ring.receive_from(descriptor)
        self.opened[ring.cpu] = CpuEvent(choice, descriptor, ring)

    def lost_share(self) -> float:
        """Returns the share of all programs' samples that found no room, as far as Linux says."""
        lost = due = 0.0
        for choice, event in self._events:
            reading = event.read()
            lost += reading.lost
            due += ring_sizes.samples_per_second(choice) * reading.running_ns / 1e9
        return lost / max(due, lost, 1)

    def close(self) -> None:
        """Closes the events and the rings. The filters must be closed first."""
        self.opened.clear()
        for _, event in self._events:
            event.close()
        while self._rings:
            self._rings.pop().close()
