"""What `cardprof events` asks of a card: which events does it really open?"""

from collections.abc import Iterator

from cardprof.agent.gpu import vendors
from cardprof.agent.launch.launcher import Surroundings
from cardprof.agent.perf import event_choice
from cardprof.agent.perf.event_attributes import Builder
from cardprof.agent.perf.event_names import GENERIC, TRACEFS_FIX, Names
from cardprof.common import event_spelling
from cardprof.common.errors import CardprofError
from cardprof.common.perf_abi import EventType
from cardprof.common.text import counted
from cardprof.proto.agent_pb2 import EventList, Plan

# Closing a tracepoint makes Linux wait for every CPU, some tens of milliseconds.
_MOST_TRACEPOINTS = 50


def listed(pattern: str, surroundings: Surroundings) -> EventList:
    """Returns the events that match the pattern, each with whether it opens."""
    event_choice.side_band_attributes()  # Raises if the agent may open nothing at all.
    builder = Builder(Plan(), 0, lambda _: None, Names())
    answer, pattern = EventList(), pattern.lower()
    for name, kind, description in _known(builder):
        if pattern in name.lower() or pattern == kind:
            answer.entries.append(_tried(builder, name, kind, description))
    answer.MergeFrom(vendors.events(pattern, surroundings))
    tracepoints = [name for name in builder.names.tracepoints() if pattern in name.lower()]
    if not builder.names.tracefs:
        answer.notes.append(f"For tracepoints, {TRACEFS_FIX}.")
    elif len(tracepoints) > _MOST_TRACEPOINTS:
        answer.notes.append(
            f"{counted(len(tracepoints), 'tracepoint')} are left out. A pattern that matches at "
            f"most {_MOST_TRACEPOINTS} lists them, such as `cardprof events sched:`."
        )
    else:
        answer.entries.extend(_tried(builder, name, "tracepoint", "") for name in tracepoints)
    if not builder.has_pmu:
        answer.notes.append("This card has no hardware PMU. A virtual machine may hide it.")
    elif not builder.names.libpfm.is_installed:
        answer.notes.append("Install libpfm4 on the card for its vendor's named events.")
    if not builder.sees_linux:
        answer.notes.append("The agent may measure only user space; see `cardprof doctor`.")
    return answer


def _known(builder: Builder) -> Iterator[tuple[str, str, str]]:
    """Yields the name, kind and description of each event but the tracepoints."""
    for encoding in GENERIC.values():
        yield encoding.name, EventType(encoding.type).name.lower(), ""
    uncore = {pmu.family for pmu in builder.names.pmus if pmu.is_uncore}
    for name in builder.names.in_sysfs():
        yield name, "uncore" if name.partition("/")[0] in uncore else "pmu", ""
    if builder.has_pmu:
        for name, description in builder.names.libpfm.events():
            yield name, "vendor", description


def _tried(builder: Builder, name: str, kind: str, description: str) -> EventList.Entry:
    entry = EventList.Entry(name=name, kind=kind, description=description)
    for only_counted in (False, True):
        try:
            choices = builder.build(event_spelling.parse(name)[0][0], only_counted)
        except CardprofError as error:
            entry.problem = str(error)
        else:
            entry.can_sample, entry.can_count, entry.problem = not choices[0].is_counted, True, ""
            break
    return entry
