"""How much of a program's time its threads spend in their runtime through its own fault."""

import numpy as np

from cardprof.analysis.advice import cores
from cardprof.analysis.advice.finding import NotChecked
from cardprof.analysis.advice.profile import Profile
from cardprof.analysis.advice.sampled import Sampled
from cardprof.results.trace.arrays import Array


def unexcused_share(profile: Profile, samples: Sampled, rows: Array) -> float:
    """Returns the share of these samples, or less if other programs may have caused some of them.

    Threads also spin for one that has no CPU, so only the moments count in which all had one, or in
    which the program itself had all CPUs.
    """
    summary, turns = profile.card.index.summary, profile.shared(cores.exact_turns)
    cpus, team = cores.usable(summary), len(np.unique(samples.threads[rows]))
    held_up = turns.preempted() - turns.running(cpus)
    is_fair = (turns.running(min(team, cpus)) - held_up).hold(samples.times)
    if not samples.are_enough(is_fair):
        raise NotChecked("the program's threads were seldom all on a CPU at once")
    fair_share = float(samples.shares[rows & is_fair].sum() / samples.shares[is_fair].sum())
    stolen_share = cores.stolen_share(summary) * (team - 1)
    return min(float(samples.shares[rows].sum()), fair_share - stolen_share)
