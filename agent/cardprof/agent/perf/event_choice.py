"""Turns a plan into perf attributes that this card accepts, or says why there are none."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress

from cardprof.agent.perf import event_trial, pmus
from cardprof.agent.perf.event_attributes import Builder, Note
from cardprof.agent.perf.event_names import Names, UnknownEvent
from cardprof.agent.perf.event_trial import DENIED, Choice, denial, refusal
from cardprof.agent.perf.ring import dummy_attributes
from cardprof.common import event_spelling, perf_abi
from cardprof.common.errors import CardprofError
from cardprof.common.event_spelling import MAX_EVENTS, Spelled
from cardprof.common.perf_abi import Attributes, Flag, Sample
from cardprof.proto.agent_pb2 import Plan
from cardprof.proto.raw_pb2 import Analysis

WAITS = Spelled("context-switches", {"period": "1", "name": "waits"})


def side_band_attributes() -> Attributes:
    """Returns the side band's attributes, with each optional feature that this Linux has."""
    wanted = Flag.MMAP | Flag.MMAP2 | Flag.COMM | Flag.COMM_EXEC | Flag.TASK | Flag.SAMPLE_ID_ALL
    attributes = dummy_attributes(wanted)
    attributes.sample_type = Sample.TID | Sample.TIME
    if code := refusal(attributes):
        if code in DENIED:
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
    """Returns the events to open, with the sampled ones first.

    It also writes into the plan which event each input of the analysis got, or why it got none.
    """
    builder = Builder(plan, read_format, note, Names())
    choices = _asked(builder, plan.events, counted=False)
    for choice in choices:
        if choice.is_counted:
            note(f"{choice.name} belongs to no process, so it was counted, for the whole card.")
    needs_default = all(choice.is_counted for choice in choices)
    choices += _asked(builder, plan.counted, counted=True)
    _refuse_repeats(choices)
    for wanted in plan.analysis.inputs:
        choices += _bound(builder, wanted, choices)
    leading = next((wanted for wanted in plan.analysis.inputs if not wanted.counted), None)
    sampled = {choice.name for choice in choices if not choice.is_counted}
    if needs_default and not (leading and sampled.intersection(leading.events)):
        choices[:0] = [c for c in _default(builder, note) if c.name not in sampled]
    if plan.waits and builder.sees_linux:
        choices += builder.build(WAITS, counted=False)
    choices.sort(key=lambda choice: choice.is_counted)
    if len({choice.name for choice in choices}) > MAX_EVENTS:
        raise CardprofError(f"a session takes at most {MAX_EVENTS} events; record several times")
    if len(several := [choice for choice in choices if not choice.is_counted]) > 1:
        for choice in several:
            choice.attributes.sample_type |= Sample.IDENTIFIER
    return choices


def _default(builder: Builder, note: Note) -> list[Choice]:
    with suppress(CardprofError):
        return builder.build(Spelled("cycles"), counted=False)
    choices = builder.build(Spelled("cpu-clock"), counted=False)
    note("This card has no hardware counter that can sample cycles, so cpu-clock was sampled.")
    return choices


def _asked(builder: Builder, lists: Iterable[str], counted: bool) -> list[Choice]:
    groups = [group for listed in lists for group in event_spelling.parse(listed)]
    if sum(map(len, groups)) > MAX_EVENTS:
        raise CardprofError(f"a session takes at most {MAX_EVENTS} events; record several times")
    try:
        return [choice for group in groups for choice in _grouped(builder, group, counted)]
    except UnknownEvent as error:
        raise builder.names.explained(error) from None


def _grouped(builder: Builder, events: list[Spelled], counted: bool) -> list[Choice]:
    """Returns the choices for one group of events.

    A group cannot span PMUs, so each type of core, and each uncore unit, gets a separate one.
    """
    choices = [choice for event in events for choice in builder.build(event, counted)]
    if len(events) == 1:
        return choices
    by_pmu: dict[object, list[Choice]] = defaultdict(list)
    for choice in choices:
        encoding = choice.encoding
        by_pmu[encoding.type if encoding.is_uncore else encoding.core_type].append(choice)
    for group in by_pmu.values():
        event_trial.check_group(group)
        for member in group[1:]:
            member.is_member = True
    return [choice for group in by_pmu.values() for choice in group]


def _refuse_repeats(choices: list[Choice]) -> None:
    # The units of an uncore PMU share a name, under which they are added up.
    keys = Counter(
        (c.name, c.is_counted, c.encoding.is_uncore and (c.encoding.type, c.encoding.cpus))
        for c in choices
    )
    for (name, _, _), count in keys.items():
        if count > 1:
            raise CardprofError(
                f"{name} is given twice; to have both, name one, as in cycles/name=again/"
            )


def _bound(builder: Builder, wanted: Analysis.Input, chosen: list[Choice]) -> list[Choice]:
    """Returns the first of an input's spellings that opens, unless it is already chosen."""
    vendor = pmus.vendor()
    wanted.problem = f"the analysis has no event for {vendor or 'this kind of'} CPUs"
    for spelling in (s for s in wanted.spellings if s.vendor in (vendor, "")):
        try:
            found = builder.build(event_spelling.parse(spelling.text)[0][0], wanted.counted)
        except CardprofError as error:
            wanted.problem = str(error).partition("; ")[0]
            continue
        wanted.problem = ""
        wanted.events[:] = dict.fromkeys(choice.name for choice in found)
        known = {(choice.name, choice.is_counted) for choice in chosen}
        return [choice for choice in found if (choice.name, choice.is_counted) not in known]
    return []
