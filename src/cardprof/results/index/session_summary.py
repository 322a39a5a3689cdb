"""Fills in the parts of an index's summary that describe the session and its processes."""

from cardprof.common.labels import RANK
from cardprof.common.perf_abi import Attributes, Sample
from cardprof.common.runtimes.added import added_by_cardprof
from cardprof.common.text import text
from cardprof.proto.raw_pb2 import Clocks, End, Header, Losses
from cardprof.results.index.summary import Summary, Survivor, Thread
from cardprof.results.process_history import ProcessHistory

_LATEST_NS = 1 << 64
_TARGETS = {number: name.lower() for name, number in Header.Target.items()}


def describe_start(summary: Summary, header: Header) -> None:
    summary.recorder, summary.architecture = header.recorder, header.architecture
    summary.linux_release, summary.hostname = text(header.linux_release), text(header.hostname)
    summary.cpus, summary.start_ns = header.cpus, header.start_ns
    summary.target = _TARGETS.get(header.target, "")
    summary.command = [text(word) for word in header.command]
    # Older agents stored whole values, with the user's own options and any secret in them.
    summary.variables = [text(added_by_cardprof(variable)) for variable in header.variables]
    summary.jit_lines = header.jit_lines
    sample_types = [Attributes.parse(event.attributes).sample_type for event in header.events]
    if any(fields & Sample.STACK_USER for fields in sample_types):
        summary.call_graph = "sparse" if header.has_sparse_stacks else "dwarf"
    elif any(fields & Sample.CALLCHAIN for fields in sample_types):
        summary.call_graph = "fp"


def describe_clocks(summary: Summary, clocks: Clocks) -> None:
    """Takes the first reading of the clocks."""
    if clocks.realtime_ns and not summary.wall_offset_ns:
        summary.wall_offset_ns = clocks.realtime_ns % 2**62 - clocks.monotonic_ns % 2**62
        summary.boot = clocks.boot[:64]
        if clocks.HasField("realtime_error_ns"):
            summary.wall_error_ns = clocks.realtime_error_ns


def describe_end(summary: Summary, end: End) -> None:
    if summary.start_ns:  # An import has none yet. It lasts from its first sample to its last.
        summary.duration_ns = max(end.time_ns - summary.start_ns, summary.duration_ns)
    summary.stopped_by, summary.cut_short = end.stopped_by, end.cut_short
    summary.exit_code = end.exit_code if end.HasField("exit_code") else None
    summary.signal = end.signal if end.HasField("signal") else None
    summary.survivors = [
        Survivor(s.pid, text(s.name), "killed" if s.was_killed else "left running", s.is_presumed)
        for s in end.survivors
    ]


def describe_losses(summary: Summary, in_rings: list[int], losses: Losses, has_end: bool) -> None:
    """Combines the losses that the rings reported with those that the agent counted.

    `in_rings` has a count for each event, and then one for no known event. The agent's counts are
    exact only if the data reaches the session's end.
    """
    summary.lost_of_unknown_event = in_rings[-1]
    for number, (event, in_ring) in enumerate(zip(summary.events, in_rings, strict=False)):
        event.lost_at_least = in_ring
        if number < len(losses.samples):
            event.lost_at_least = max(in_ring, losses.samples[number])
            event.lost = event.lost_at_least if has_end else None
    if has_end and losses.HasField("side_band"):
        summary.lost_side_band = losses.side_band


def describe_processes(summary: Summary, history: ProcessHistory, end: End | None) -> None:
    """Says which processes were not sampled to their end. The losses must be described first."""
    summary.task_count, summary.labels = history.thread_count(), history.labels.values()
    if end is None or summary.lost_side_band:  # The rest is concluded from records that are absent.
        return
    summary.rank_ends_ns = history.labels.ends_ns(RANK)
    summary.detached = sorted({text(history.process_name(i)) for i in history.hidden_programs()})
    if summary.target == "launch" and not (end.lists_survivors or end.cut_short):
        summary.survivors = [
            Survivor(image.pid, text(history.process_name(image)), "unknown")
            for image in sorted(history.unended_children())
        ]


def all_threads(history: ProcessHistory) -> list[Thread]:
    """Returns the last thread that had each tid, sampled or not, under its last name."""
    threads = list(history.latest_threads())
    names = {thread.tid: text(thread.name) for thread in threads}
    return [
        Thread(pid, tid, names.get(pid, names[tid]), names[tid], history.labels.at(pid, _LATEST_NS))
        for pid, tid, _ in threads
    ]
