"""Notes about a result of several ranks or machines: who is missing, and how its clocks agree."""

from collections.abc import Iterator, Sequence

from cardprof.common.labels import RANK
from cardprof.common.text import counted
from cardprof.results.index.summary import Summary
from cardprof.results.result import Result
from cardprof.results.wall_clocks import machine_of

_MOST_RUNS = 6


def job_notes(result: Result, says_exact: bool = False) -> Iterator[str]:
    """With `says_exact`, clocks that need no warning get a note too."""
    yield from _on_absent_ranks(result)
    for summary in (card.index.summary for card in result.cards):
        yield from _on_first_to_end(summary)
    if result.folder.manifest.is_on_wall_clocks:
        yield from _on_clocks(result, says_exact)


def spelt_ranks(ranks: Sequence[int]) -> str:
    """Returns a phrase such as "ranks 0, 4-7"."""
    runs: list[list[int]] = []
    for rank in sorted(ranks):
        if runs and runs[-1][1] == rank - 1:
            runs[-1][1] = rank
        else:
            runs.append([rank, rank])
    words = [str(first) if first == last else f"{first}-{last}" for first, last in runs]
    more = " and others" if len(words) > _MOST_RUNS else ""
    return f"rank{'s' if len(ranks) > 1 else ''} {', '.join(words[:_MOST_RUNS])}{more}"


def _on_absent_ranks(result: Result) -> Iterator[str]:
    if not (job := result.folder.manifest.job):
        return
    running = result.folder.running_ranks
    if running:
        yield f"The data of {spelt_ranks(running)} is left out, as it is still being recorded."
    present = {*running, *(card.entry.rank for card in result.cards)}
    if absent := [rank for rank in range(job.size) if rank not in present]:
        yield (
            f"The job had {job.size:,} ranks, and this result has nothing of "
            f"{spelt_ranks(absent)}. A rank that died at its start leaves nothing. If it recorded "
            "into another folder, `cardprof merge` joins them."
        )


def _on_first_to_end(summary: Summary) -> Iterator[str]:
    """Only a launcher knows how its ranks ended, but it stops the others after one has died."""
    ends = sorted((ns, rank) for rank, ns in summary.rank_ends_ns.items())
    if len(ends) > 1 and (summary.exit_code or summary.signal) and not summary.stopped_by:
        (first_ns, rank), (next_ns, _) = ends[:2]
        yield (
            f"Rank {rank} ended first, {(next_ns - first_ns) / 1e9:.3f} s before the next, so it "
            "may be why the job failed."
        )


def _on_clocks(result: Result, says_exact: bool) -> Iterator[str]:
    summaries = [card.index.summary for card in result.cards if card.index.summary.events]
    machines = {machine_of(summary): summary for summary in summaries if summary.wall_offset_ns}
    if timeless := sum(not summary.wall_offset_ns for summary in summaries):
        yield (
            f"The time of day is unknown for {counted(timeless, 'card')}, which is therefore shown "
            "as starting with the earliest."
        )
    if len(machines) < 2:
        if says_exact and not timeless:
            yield "All were recorded on one machine, so their clocks agree exactly."
        return
    errors = [summary.wall_error_ns for summary in machines.values()]
    known = sorted(error for error in errors if error is not None)
    start = f"The times of {len(machines):,} machines are aligned by their wall clocks"
    if len(known) == len(errors):
        bound_ms = (known[-1] + known[-2]) / 1e6
        yield f"{start}, which agree within {bound_ms:,.1f} ms, as their time services say."
    else:
        yield (
            f"{start}. The uncertainty of that is unknown, because {len(errors) - len(known):,} of "
            "them had no time service such as NTP, or did not say."
        )


def is_one_of_many(result: Result, summary: Summary) -> bool:
    """Returns whether the other processes on a card's machine include ranks of the same job."""
    job, has_rank = result.folder.manifest.job, RANK in summary.labels
    return bool(job and has_rank and len(result.cards) > 1)
