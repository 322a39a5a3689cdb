"""Launches each trial for a while in a process of its own, which the session labels with it."""

import math
import os
import subprocess
import time
from collections.abc import Callable

from cardprof.agent.trials.bench import Bench
from cardprof.agent.trials.device import TrialFailed
from cardprof.common.capturing import capture
from cardprof.common.errors import CardprofError
from cardprof.common.helper_process import Helper
from cardprof.common.trials import CAPTURE_RANGE, RUNNER, TRIAL_VARIABLE
from cardprof.proto.trials_pb2 import Job, Report

_PROFILED_S = 0.5
_LEAST_LAUNCHES, _MOST_LAUNCHES = 3, 5000
_LEAST_IF_MEASURED = 16  # A warm-up, a rehearsal, one for each set, and some to be timed.
_BUILD_S = 300


def _least_launches(job: Job) -> int:
    return _LEAST_IF_MEASURED if job.is_measured else _LEAST_LAUNCHES


def profile_all(job: Job, path: str, report: Callable[[Report], None]) -> None:
    """`path` is the job's file. The first trial is profiled in any budget."""
    end_s = time.monotonic() + (job.budget_s or math.inf)
    for trial in job.trials:
        start_s = time.monotonic()
        variables = {**os.environb, TRIAL_VARIABLE.encode(): b"%d" % trial.number}
        with Helper(RUNNER, path, env=variables) as child:
            try:
                child.communicate(timeout=_BUILD_S + job.timeout_s * (_least_launches(job) + 1))
            except subprocess.TimeoutExpired:
                pass
            finally:
                child.kill()
            if child.wait():
                ending = child.how_it_ended()
                report(Report(note=f"Profiling trial {trial.number} ended with {ending}."))
        report(Report(profiled=trial.number))
        if 2 * time.monotonic() - start_s > end_s:
            return


def profile_one(job: Job, number: int) -> None:
    (trial,) = (each for each in job.trials if each.number == number)
    try:
        bench = Bench(job)
        bench.build(trial)
        bench.time(trial)
        with capture(CAPTURE_RANGE):
            end_s = time.monotonic() + _PROFILED_S
            for count in range(1, _MOST_LAUNCHES + 1):
                bench.time(trial)
                if count >= _least_launches(job) and time.monotonic() > end_s:
                    break
    except (TrialFailed, CardprofError) as error:
        raise SystemExit(str(error)) from None
