"""Says what went wrong in a trace: in the program's calls, and in the recording of them."""

from collections import Counter
from collections.abc import Iterator, Mapping

from cardprof.common.text import counted
from cardprof.results.trace.errors import api_title, error_name
from cardprof.results.trace.tables import Columns, Lists

_MOST_LISTED = 5
_MOST_QUOTED = 200
# By the keys of `trace_losses`: the words for one, the words for several, and what became of them.
_TALLIES = {
    "dropped": ("trace record", "trace records", "dropped because the agent fell behind"),
    "damaged": (
        "trace record or block",
        "trace records or blocks",
        "unreadable; the program may have overwritten its log",
    ),
    "unfinished": (
        "command",
        "commands",
        "left out, not seen to finish before the process or the recording ended",
    ),
    "unfinished_graphs": (
        "graph launch or batch of copies",
        "graph launches or batches of copies",
        "not seen to finish before the process ended, so an unknown number of commands is left out",
    ),
    "untimed": ("command", "commands", "left out for having failed, or having no times"),
    "misused": (
        "annotation",
        "annotations",
        "ignored or cut short, for a null handle or an excessive size",
    ),
    "unbalanced": ("task end", "task ends", "ignored for having no begin"),
    "open": ("task or frame", "tasks or frames", "left open, and closed at the end"),
}
_LOST_COMMANDS = ("dropped", "dropped_commands", "damaged", "unfinished", "untimed")
_UNCOUNTED = ("unreadable_logs", "untraced_processes", "unfinished_graphs")


def lost_commands(losses: Mapping[str, int], was_stopped: bool) -> int | None:
    """Returns how many commands a trace may lack, or None if that is unknown.

    A lost record may have been of any kind, so each counts as a command.
    """
    tally = Counter(losses)
    if was_stopped:  # Whatever was under way at the stop had no time to finish.
        del tally["unfinished"], tally["unfinished_graphs"]
    if any(tally[kind] for kind in _UNCOUNTED):
        return None
    return sum(tally[kind] for kind in _LOST_COMMANDS)


def on_tally(tally: Counter[str]) -> Iterator[str]:
    """Yields a note for each kind of loss that happened."""
    for kind, (one, several, fate) in _TALLIES.items():
        if (count := tally[kind]) == 1:
            yield f"1 {one} was {fate}."
        elif count > 1:
            yield f"{count:,} {several} were {fate}."


def on_command_buffers(runs: int, launches: int) -> Iterator[str]:
    """Yields the note on the launches that have no row of their own, if any buffer ran."""
    if runs:
        yield (
            f"{counted(launches, 'kernel')} ran in {counted(runs, 'run')} of OpenCL command "
            "buffers. The runtime times only a whole run, so each run is shown as one launch, "
            "named after its kernels, and includes its copies."
        )


def on_failures(call_sums: Columns, lists: Lists) -> Iterator[str]:
    """Yields a note on the calls that failed, and one on the builds that did."""
    failed, pairs = call_sums["status"] < 0, Counter[tuple[int, int]]()
    columns = (call_sums[name][failed].tolist() for name in ("name", "status", "count"))
    for name, status, count in zip(*columns, strict=True):
        pairs[name, status] += count
    listed = [
        f"{lists.texts[name]} with {error_name(status)}"
        + (f" ({count:,} times)" if count > 1 else "")
        for (name, status), count in pairs.items()
    ]
    if listed:
        # Queries often fail by design, as probes.
        listed.sort(key=lambda entry: entry.startswith("clGet"))
        more = ", and others" if len(listed) > _MOST_LISTED else ""
        shown = ", ".join(listed[:_MOST_LISTED])
        kinds = {api_title(status) for _, status in pairs}
        noun = f"{' or '.join(sorted(kinds))} call"
        yield f"{counted(pairs.total(), noun)} failed: {shown}{more}."
    if builds := [build for build in lists.builds if build.status]:
        lines = builds[0].log.strip().splitlines() or [error_name(builds[0].status)]
        line = next((line for line in lines if "error" in line.lower()), lines[0])
        yield (
            f"{counted(len(builds), 'OpenCL build')} failed; `cardprof kernels --builds` has the "
            f"logs. The first said: {line[:_MOST_QUOTED]}"
        )
