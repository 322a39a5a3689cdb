"""OpenMP's threads or MPI's ranks keep their CPUs busy while they wait for each other."""

import re
from collections.abc import Iterator

import numpy as np

from cardprof.analysis.advice import cores, places, teams
from cardprof.analysis.advice.finding import Finding
from cardprof.analysis.advice.profile import Profile
from cardprof.analysis.advice.sampled import Sampled, is_system, sampled
from cardprof.analysis.select.user_frames import UserFrame
from cardprof.analysis.table import percent
from cardprof.results.spinning import OPENMP_LIBRARIES
from cardprof.results.trace.arrays import Array
from cardprof.symbols.model import Function

JUDGES_HOST = True

_SPINNING_SHARE = 0.2  # Of all samples. A well-balanced program spins for a few percent.
_NOTABLE_SHARE = 0.1  # Of the spinning, for a line to be named.
_OVERSUBSCRIBED_SHARE = 0.5  # Of the spinning.


def find(profile: Profile) -> Iterator[Finding]:
    if not any(function.is_spinning for function in profile.card.names.functions):
        return
    samples = profile.shared(sampled)
    functions = samples.callers_beyond(is_system)  # Spinning may yield, or read the clock.
    is_spinning = samples.passing(lambda function: function.is_spinning, functions)
    is_openmp = samples.passing(_is_openmp, functions)
    for library, rows in (("OpenMP", is_spinning & is_openmp), ("MPI", is_spinning & ~is_openmp)):
        share = float(samples.shares[rows].sum())
        if share < _SPINNING_SHARE or not samples.are_enough(rows):
            continue
        if teams.unexcused_share(profile, samples, rows) >= _SPINNING_SHARE:
            yield _finding(profile, samples, library, rows, share)


def _is_openmp(function: Function) -> bool:
    return bool(re.match(OPENMP_LIBRARIES, function.module))


def _finding(
    profile: Profile, samples: Sampled, library: str, rows: Array, share: float
) -> Finding:
    evidence = f"Waiting by spinning in {library} took {percent(share)} of the samples."
    ranked = places.ranked_frames(profile, samples.nodes[rows], samples.shares[rows])
    least = max(_NOTABLE_SHARE * share, places.MUCH * sum(weight for _, weight in ranked))
    frame: UserFrame | None
    if ranked and ranked[0][1] >= least:
        frame, its_share = ranked[0]
        evidence += f" {percent(its_share / share)} of that was under {places.spelt(frame)}."
    else:  # Workers that have no task are under none of the user's frames.
        frame, its_share = places.chief_frame(profile, samples.nodes[~rows], samples.shares[~rows])
        if frame:
            where = places.spelt(frame, is_whole_function=True)
            evidence += f" {percent(its_share)} of the other samples were in {where}."
    advice = _advice(profile, samples, library, rows)
    return Finding(places.function_of(frame), share, evidence, advice, places.place_of(frame))


def _advice(profile: Profile, samples: Sampled, library: str, rows: Array) -> str:
    if library == "OpenMP":
        advice = (
            "Even out the threads' work, and make the parallel parts longer. If they must stay "
            "short, use fewer threads (OMP_NUM_THREADS)."
        )
        if cores.is_crowded(profile.card.index.summary):  # On idle cores, sleeping is slower.
            advice += " OMP_WAIT_POLICY=PASSIVE makes them sleep, and leave the cores to others."
        return advice
    cpus = cores.usable(profile.card.index.summary)
    is_crowded = profile.shared(cores.exact_turns).runnable(cpus + 1).hold(samples.times[rows])
    if np.mean(is_crowded) >= _OVERSUBSCRIBED_SHARE:
        return (
            f"More threads want a CPU than the {cpus:,} that there are, so ranks spin for one that "
            "cannot run. Start fewer ranks, or let them yield: in Open MPI, with --mca "
            "mpi_yield_when_idle 1."
        )
    return (
        "Even out the ranks' work: the rank that spins least holds up the others, and `report "
        "--imbalance` shows which. Send fewer and larger messages, or compute "
        "between MPI_Irecv and MPI_Wait."
    )
