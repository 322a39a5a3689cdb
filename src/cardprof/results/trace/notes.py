"""Says what went wrong in a trace: in the program's calls, and in the recording of them."""

from collections import Counter
from collections.abc import Iterator

from cardprof.common.text import counted
from cardprof.results.trace.errors import error_name
from cardprof.results.trace.records import CUDA_ERRORS
from cardprof.results.trace.tables import Columns, Lists

_MOST_LISTED = 5
_MOST_QUOTED = 200
_TALLIES = {
    "dropped": ("trace record", "dropped because the agent fell behind"),
    "damaged": ("trace record or block", "unreadable; the program may have overwritten its log"),
    "unfinished": ("command", "left out, not seen to finish before the process ended"),
    "untimed": ("command", "left out for having failed, or having no times"),
    "misused": ("annotation", "ignored or cut short, for a null handle or an excessive size"),
    "unbalanced": ("task end", "ignored for having no begin"),
    "open": ("task or frame", "left open, and closed at the end"),
}


def on_tally(tally: Counter[str]) -> Iterator[str]:
    for kind, (noun, fate) in _TALLIES.items():
        if (count := tally[kind]) > 0:
            subject = (
                counted(count, noun) if count == 1 else counted(count, noun.replace(" or", "s or"))
            )
            yield f"{subject} {'was' if count == 1 else 'were'} {fate}."


def on_failures(calls: Columns, lists: Lists) -> Iterator[str]:
    failed = calls["status"] < 0
    pairs = Counter(zip(*(calls[n][failed].tolist() for n in ("name", "status")), strict=True))
    listed = [
        f"{lists.texts[name]} with {error_name(status)}" + f" ({count:,} times)" * (count > 1)
        for (name, status), count in pairs.items()
    ]
    if listed:
        # Queries often fail by design, as probes.
        listed.sort(key=lambda entry: entry.startswith("clGet"))
        more = ", and others" * (len(listed) > _MOST_LISTED)
        shown = ", ".join(listed[:_MOST_LISTED])
        kinds = {"CUDA" if status < -CUDA_ERRORS else "OpenCL" for _, status in pairs}
        noun = f"{' or '.join(sorted(kinds))} call"
        yield f"{counted(pairs.total(), noun)} failed: {shown}{more}."
    if builds := [build for build in lists.builds if build.status]:
        lines = builds[0].log.strip().splitlines() or [error_name(builds[0].status)]
        line = next((line for line in lines if "error" in line.lower()), lines[0])
        yield (
            f"{counted(len(builds), 'OpenCL build')} failed; `cardprof kernels --builds` has the "
            f"logs. The first said: {line[:_MOST_QUOTED]}"
        )
