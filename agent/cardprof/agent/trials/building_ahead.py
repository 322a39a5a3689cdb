"""Fills a runtime's cache of builds on the cores that would be idle while the worker builds."""

import os
import signal
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NoReturn

from cardprof.agent.trials.bench import Bench
from cardprof.agent.trials.device import TrialFailed
from cardprof.agent.trials.worker import die_with_parent
from cardprof.proto.trials_pb2 import Job, Trial

_MOST_HELPERS = 7
_MOST_BUFFER_BYTES = 128 << 20  # Each helper has its own.
_FEWEST_TRIALS = 3


@contextmanager
def building_ahead(job: Job, trials: Sequence[Trial]) -> Iterator[None]:
    """Has helpers build some of these trials, which the worker is about to take in order."""
    sizes = (sum(argument.buffer.bytes for argument in trial.arguments) for trial in trials)
    is_worthwhile = len(trials) >= _FEWEST_TRIALS and max(sizes) <= _MOST_BUFFER_BYTES
    count = min(len(os.sched_getaffinity(0)) - 1, _MOST_HELPERS) if is_worthwhile else 0
    helpers = []
    try:
        for number in range(1, min(count + 1, len(trials))):
            if not (pid := os.fork()):
                _build(job, trials[number :: count + 1])
            helpers.append(pid)
        yield
    finally:
        for pid in helpers:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)


def _build(job: Job, trials: Sequence[Trial]) -> NoReturn:
    """Whatever fails here fails in the worker too, which reports it."""
    try:
        die_with_parent()
        os.dup2(1, 2)
        bench = Bench(job)
        for trial in (trial for trial in trials if not trial.fault):
            if trial.local_size:  # The runtime compiles for that size when it launches one group.
                trial.global_size[:] = trial.local_size
            with suppress(TrialFailed):
                bench.build(trial)
                bench.time(trial)
    finally:
        os._exit(0)
