"""A session's open perf events and their rings."""

import errno
import fcntl
import struct
from collections.abc import Callable, Collection, Sequence

from cardprof.agent.perf import event_choice, ring_sizes
from cardprof.agent.perf.cpu_events import CpuEvents, choices_to_double
from cardprof.agent.perf.event_attributes import MAX_STACK_BYTES, is_sparse
from cardprof.agent.perf.event_trial import EVERY_PROCESS, Choice
from cardprof.agent.perf.filter import Filter
from cardprof.agent.perf.open_event import ANY_CPU, OpenEvent
from cardprof.agent.perf.pmus import online_cpus
from cardprof.agent.perf.ring import Ring, dummy_attributes
from cardprof.agent.processes.pid_namespace import covers_whole_card
from cardprof.common import sample_clock
from cardprof.common.errors import CardprofError
from cardprof.common.perf_abi import Attributes, EventType, Flag, Sample
from cardprof.proto.agent_pb2 import Plan
from cardprof.proto.raw_pb2 import Counts, Event, Losses

_GET_ID = 0x80082407
_CPUS_OF_A_FILTER, _CPUS_THAT_NEED_A_PAUSE = 16, 4
_LONGEST_PAUSE_S = 0.002
_WAKES_FOR_A_RING = 8  # With sparse stacks, the filter is woken this often as a ring fills.
_NEVER_MULTIPLEXED = (EventType.SOFTWARE, EventType.TRACEPOINT)


def described(choice: Choice) -> Event:
    """Returns the event as the header describes it."""
    unit, scale = choice.encoding.unit, choice.encoding.scale
    return Event(name=choice.name, attributes=bytes(choice.attributes), unit=unit, scale=scale)


class Events:
    """The events that a plan asks for, with the side band, and the rings that they write to.

    With `may_sample_cpus`, young threads are sampled through whole CPUs, if Linux allows it.
    Unless `is_on`, only the side band runs until `switch` is called.
    """

    def __init__(
        self,
        plan: Plan,
        note: Callable[[str], None],
        may_sample_cpus: bool = False,
        is_on: bool = True,
    ) -> None:
        self._is_on = is_on
        side_band = event_choice.side_band_attributes()
        choices = event_choice.choose(plan, side_band.read_format, note)
        self.sampled_choices = [choice for choice in choices if not choice.is_counted]
        if plan.python_perf:  # It opens the sampled event itself.
            choices = [choice for choice in choices if choice.is_counted]
        self.sample_rings: list[Ring] = []
        self.side_band_rings: list[Ring] = []
        self.switch_rings: list[Ring] = []
        # Each is called with the arguments of `attach`.
        self.on_attach: list[Callable[[int, bool], None]] = []
        # It is called with an event's place and its new ids, before they can be in any sample.
        self.on_new_ids: Callable[[int, list[int]], None] | None = None
        # Each puts its samples in the spool, and returns the time before which all are there.
        self.before_watermark: list[Callable[[], int]] = []
        self.filters: list[Filter] = []  # If there are any, only they read the rings of samples.
        self._all: list[OpenEvent] = []
        self.cpu_events = CpuEvents([], [])
        sampled = [choice for choice in choices if not choice.is_counted]
        self._make_rings(sampled, is_sparse(plan), switches=not plan.no_switches)
        if is_sparse(plan):
            _fit_copies(sampled, self.sample_rings[0].size, note)
        has_chains = plan.call_graph not in (Plan.DWARF, Plan.NONE)
        if has_chains:
            _align_chains(sampled)
        if may_sample_cpus and not covers_whole_card(plan):
            self.cpu_events = CpuEvents(choices_to_double(choices), self.sample_rings)
        if sampled and (has_chains or self.cpu_events.opened):
            self._start_filters(sampled, keeps_whole=not has_chains)
        pairs = [(choice, OpenEvent(choice.name, choice.attributes)) for choice in choices]
        self._sampled = [pair for pair in pairs if not pair[0].is_counted]
        self._counted = [pair for pair in pairs if pair[0].is_counted]
        self.descriptions = [described(choice) for choice, _ in self._sampled]
        for choice, description in zip(sampled, self.descriptions, strict=True):
            if len(sampled) > 1:
                opened = self.cpu_events.opened.values()
                description.ids.extend(_id_of(e.descriptor) for e in opened if e.choice is choice)
        self._counter_names = {choice.name: described(choice) for choice, _ in self._counted}
        self.counts_losses = bool(side_band.read_format)
        self._side_band = OpenEvent("mapping records", side_band)
        self._switches = OpenEvent("context switches", _switch_attributes(side_band.read_format))
        self._all = [self._side_band, self._switches, *(event for _, event in pairs)]
        self._has_uncore_open = False
        # By the CPUs of an event: how long the threads have run there while the events were off.
        # While they are off, the side band's whole reading is still to be added.
        self._off_ns = dict.fromkeys((tuple(c.encoding.cpus or ()) for c, _ in pairs), 0)

    @property
    def counted(self) -> list[Event]:
        return list(self._counter_names.values())

    def _make_rings(self, sampled: list[Choice], is_sparse: bool, switches: bool) -> None:
        """Makes rings as large as the rate needs, or as the limit on locked memory allows."""
        for size, small in ring_sizes.sizes_to_try(sampled, len(online_cpus()), is_sparse):
            wake_bytes = size // (_WAKES_FOR_A_RING if is_sparse else 4)
            try:
                for cpu in online_cpus():
                    self.side_band_rings.append(Ring(cpu, small, 1))
                    self.sample_rings.append(Ring(cpu, size, wake_bytes))
                    if switches:
                        self.switch_rings.append(Ring(cpu, small, small // 4))
                return
            except OSError as error:
                self.close()
                if error.errno not in (errno.EPERM, errno.ENOMEM):
                    raise
        raise CardprofError(
            "no locked memory is left for sample buffers; end other profilers, "
            "or raise `ulimit -l` (LimitMEMLOCK for a service)"
        )

    def _start_filters(self, sampled: list[Choice], keeps_whole: bool) -> None:
        sample_type = sampled[0].attributes.sample_type
        # Each ring wakes the filter as it fills. With many, a pause lets one round serve them all.
        pause_s = 0.0
        if len(self.sample_rings) >= _CPUS_THAT_NEED_A_PAUSE:
            fill_s = self.sample_rings[0].size / ring_sizes.bytes_per_second(sampled)
            pause_s = min(fill_s / _WAKES_FOR_A_RING, _LONGEST_PAUSE_S)
        try:
            for first in range(0, len(self.sample_rings), _CPUS_OF_A_FILTER):
                rings = self.sample_rings[first : first + _CPUS_OF_A_FILTER]
                opened = self.cpu_events.opened
                of_cpus = [opened[ring.cpu] for ring in rings if ring.cpu in opened]
                self.filters.append(
                    Filter(rings, self.side_band_rings, sample_type, pause_s, of_cpus, keeps_whole)
                )
        except BaseException:
            self.close()
            raise

    def attach(self, tid: int, on_exec: bool = False) -> None:
        """Follows a thread and all that it starts, from now or from its next exec."""
        for ring in self.side_band_rings:
            ring.receive_from(self._side_band.open(tid, ring.cpu, on_exec))
        self._side_band.enable()
        starts_on_exec = on_exec and self._is_on
        for ring in self.switch_rings:
            ring.receive_from(self._switches.open(tid, ring.cpu, starts_on_exec))
        known = [len(description.ids) for description in self.descriptions]
        try:
            self._attach_sampled(tid, starts_on_exec)
        finally:
            for place, (description, count) in enumerate(
                zip(self.descriptions, known, strict=True)
            ):
                if self.on_new_ids and description.ids[count:]:
                    self.on_new_ids(place, description.ids[count:])
        self._attach_counted(tid, starts_on_exec)
        if self._is_on:
            self._enable()
        for callback in self.on_attach:
            callback(tid, on_exec)

    def release_ended(self) -> None:
        """Frees the descriptors that no thread writes to any more. Drain the side band next."""
        if ended := self._side_band.ended_threads():
            for event in reversed(self._all):
                event.close_for(ended)

    def _enable(self) -> None:
        for event in self._all:
            event.enable()
        for running in self.filters:
            running.start_cpu_events()

    def switch(self, is_on: bool) -> None:
        """Starts or stops everything but the side band."""
        if not is_on:
            self._disable([event for event in self._all if event is not self._side_band])
        for cpus in self._off_ns:
            ran_ns = self._side_band.read(cpus or None).running_ns
            self._off_ns[cpus] += ran_ns if is_on else -ran_ns
        self._is_on = is_on
        if is_on:
            self._enable()

    def _on_ns(self, cpus: Collection[int] | None) -> int:
        """Returns how long the threads have run on those CPUs while the events were on."""
        ran_ns = self._side_band.read(cpus).running_ns if self._is_on else 0
        return ran_ns - self._off_ns[tuple(cpus or ())]

    def _attach_sampled(self, tid: int, on_exec: bool) -> None:
        for number, ring in enumerate(self.sample_rings):
            leader, of_cpu = -1, self.cpu_events.opened.get(ring.cpu)
            for (choice, event), description in zip(self._sampled, self.descriptions, strict=True):
                if choice.encoding.cpus and ring.cpu not in choice.encoding.cpus:
                    continue
                descriptor = event.open(tid, ring.cpu, on_exec, leader if choice.is_member else -1)
                leader = leader if choice.is_member else descriptor
                ring.receive_from(descriptor)
                if len(self.descriptions) > 1:
                    description.ids.append(event_id := _id_of(descriptor))
                    if of_cpu and of_cpu.choice is choice:
                        self.filters[number // _CPUS_OF_A_FILTER].add_inherited_id(event_id)

    def _attach_counted(self, tid: int, on_exec: bool) -> None:
        leaders: dict[int, int] = {}
        for choice, event in self._counted:
            is_uncore = choice.encoding.is_uncore
            if is_uncore and self._has_uncore_open:
                continue
            target = EVERY_PROCESS if is_uncore else tid
            cpus: Sequence[int] = online_cpus() if target == EVERY_PROCESS else [ANY_CPU]
            for cpu in choice.encoding.cpus or cpus:
                leader = leaders[cpu] if choice.is_member else -1
                descriptor = event.open(target, cpu, on_exec and not is_uncore, leader)
                leaders[cpu] = leader if choice.is_member else descriptor
        self._has_uncore_open = True

    def disable(self) -> None:
        self._disable(self._all)

    def _disable(self, events: list[OpenEvent]) -> None:
        for running in self.filters:
            running.stop_cpu_events()
        for event in events:
            event.disable()

    def program_cpu_ns(self) -> int:
        """Returns the CPU time of the profiled threads so far."""
        return self._side_band.read().running_ns

    def counts(self, with_sampled: bool) -> Counts:
        """Returns the totals of the counted events so far, and if asked of the sampled ones."""
        counts = Counts(time_ns=sample_clock.now_ns())
        totals = {name: counts.counted.add() for name in self._counter_names}
        for choice, event in self._counted:
            self._add(totals[choice.name], choice, event)
        if with_sampled:
            for choice, event in self._sampled:
                self._add(counts.sampled.add(), choice, event)
        return counts

    def _add(self, total: Counts.Count, choice: Choice, event: OpenEvent) -> None:
        reading, encoding = event.read(), choice.encoding
        enabled_ns = reading.enabled_ns
        if encoding.type in _NEVER_MULTIPLEXED:
            enabled_ns = reading.running_ns
        elif encoding.core_type or not choice.is_counted:
            # An event of one CPU is "enabled" wherever its thread runs. The side band needs no
            # counter, so it ran for as long as the threads were on those CPUs.
            enabled_ns = max(self._on_ns(encoding.cpus), reading.running_ns)
        total.value += reading.value
        total.enabled_ns += enabled_ns
        total.running_ns += reading.running_ns

    def losses(self) -> Losses:
        """Returns how many records Linux has dropped, or nothing before Linux 6.0.

        Linux also drops samples without writing a LOST record, so only this count has them all.
        """
        if not self.counts_losses:
            return Losses()
        return Losses(
            samples=[event.read().lost for _, event in self._sampled],
            side_band=self._side_band.read().lost,
            switches=self._switches.read().lost,
        )

    def close(self) -> None:
        while self.filters:
            self.filters.pop().close()
        self.cpu_events.close()
        for event in reversed(self._all):
            event.close()
        for rings in (self.sample_rings, self.side_band_rings, self.switch_rings):
            while rings:
                rings.pop().close()


def _id_of(descriptor: int) -> int:
    """Returns the number that the samples of an open event carry."""
    return int(struct.unpack("Q", fcntl.ioctl(descriptor, _GET_ID, bytes(8)))[0])


def _align_chains(sampled: list[Choice]) -> None:
    """Puts every event's call chain at one place in its samples, where a filter looks for it.

    Another field fills in for the period that some events cannot have.
    """
    if any(choice.attributes.sample_type & Sample.PERIOD for choice in sampled):
        for choice in sampled:
            if not choice.attributes.sample_type & Sample.PERIOD:
                choice.attributes.sample_type |= Sample.STREAM_ID


def _switch_attributes(read_format: int) -> Attributes:
    """Returns the attributes that record context switches.

    They ask for execs and exits too, because no switch marks the exec that enables the event, or
    the end of a thread.
    """
    wanted = Flag.CONTEXT_SWITCH | Flag.TASK | Flag.COMM | Flag.COMM_EXEC | Flag.SAMPLE_ID_ALL
    attributes = dummy_attributes(wanted)
    attributes.sample_type, attributes.read_format = Sample.TID | Sample.TIME, read_format
    return attributes


def _fit_copies(sampled: list[Choice], ring_bytes: int, note: Callable[[str], None]) -> None:
    """Shortens the events' copies of the stack, or drops them, so that no samples are lost."""
    for choice, size in zip(sampled, ring_sizes.copy_sizes(sampled, ring_bytes), strict=True):
        attributes = choice.attributes
        attributes.user_stack_bytes = size
        remedy = "A lower rate, or a higher `ulimit -l` on the card, leaves more room."
        if not size:
            attributes.sample_type &= ~int(Sample.REGS_USER | Sample.STACK_USER)
            attributes.user_registers = 0
            if (
                choice.name == event_choice.WAITS.terms["name"]
            ):  # Its rate is not the user's choice.
                continue
            note(
                f"The stacks of {choice.name} follow frame pointers, because copies of the stack "
                f"would overrun the card's buffers. {remedy}"
            )
        elif size < MAX_STACK_BYTES:
            note(
                f"The samples of {choice.name} saw only {size >> 10} KB of the stack, because more "
                f"would overrun the card's buffers. {remedy}"
            )
