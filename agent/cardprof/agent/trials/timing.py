"""Decides which trial is launched when, and how often.

Trials are taken in batches. Each is built and checked, which also warms it up. Then all of the
batch are launched in turns, so that whatever else slows the machine slows them alike. Times of
different batches are less comparable, so the leaders of all batches meet in a last one.
"""

import math
import random
import time
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import islice
from typing import TypeVar

from cardprof.agent.trials import signatures
from cardprof.agent.trials.bench import Bench
from cardprof.agent.trials.building_ahead import building_ahead
from cardprof.agent.trials.device import DeviceFault, TrialFailed
from cardprof.agent.trials.worker import Crashed, Worker
from cardprof.common.errors import CardprofError
from cardprof.common.trials import medians
from cardprof.proto.trials_pb2 import Job, Outcome, Report, Trial

T = TypeVar("T")

_BATCH, _BATCH_S = 48, 60
_LEAST_REPEATS, _MOST_REPEATS = 7, 2000
_LEAST_IN_A_HURRY = 3  # For slow launches, and after the budget's end.
_TRIAL_S, _SLOW_TRIAL_S = 1.0, 5.0  # A trial gets no more time to reach its precision or repeats.
_LEADERS, _LEAD = 12, 1.25  # The last batch has those within this factor of their problem's best.
_BUILD_S = 300
_SLOWEST_BYTES_A_SECOND = 2e7
_LEADERS_PART = 0.1  # Of a budget.


@dataclass(eq=False)
class _Entrant:
    """A trial that is being timed."""

    outcome: Outcome
    batch: int
    times_ns: list[float] = field(default_factory=list)
    spent_s: float = 0


class Timing:
    def __init__(self, job: Job, report: Callable[[Report], None]) -> None:
        self._job, self._report, self._worker = job, report, Worker(job)
        self._end_s = time.monotonic() + (job.budget_s or math.inf)
        self._random = random.Random(0)
        self._entrants = [_Entrant(outcome, -1 - n) for n, outcome in enumerate(job.settled)]
        self._references: dict[int, Trial] = {}  # By problem.
        self._built: set[int] = set()  # In the present worker.
        self._has_tried = self._builds_ahead = False
        for outcome in job.settled:
            self._consider_as_reference(outcome)

    def run(self) -> None:
        try:
            self._run()
        finally:
            self._worker.stop()

    def _run(self) -> None:
        try:
            self._report(Report(device=self._worker.call(_BUILD_S, Bench.device_name)))
        except (TrialFailed, TimeoutError) as error:
            raise CardprofError(f"the runtime did not start: {error or 'it hung'}") from None
        self._builds_ahead = self._worker.call(_BUILD_S, Bench.caches_builds)
        absent = signatures.absent_kernels(self._job, lambda t: self._building(Bench.signature, t))
        settled = {outcome.trial.number for outcome in self._job.settled}
        pending = deque(trial for trial in self._job.trials if trial.number not in settled)
        for trial in (each for each in pending if (each.source, each.kernel) in absent):
            self._settle(Outcome(trial=trial, status=Outcome.ABSENT))
        pending = deque(trial for trial in pending if (trial.source, trial.kernel) not in absent)
        number = 0
        while batch := self._next_batch(pending, number := number + 1):
            self._time(batch)
            self._entrants += batch
            if note := self._worker.call(_BUILD_S, Bench.device_note):
                self._report(Report(note=note))
            if pending:
                self._worker.call(_BUILD_S, Bench.forget)
                self._built.clear()
        self._time([_Entrant(each.outcome, number) for each in self._leaders()])

    def _next_batch(self, pending: deque[Trial], number: int) -> list[_Entrant]:
        """Checks trials until there are enough to time. The first of all is tried in any budget."""
        coming = list(islice(pending, _BATCH)) if self._builds_ahead else []
        with building_ahead(self._job, coming):
            return self._checked(pending, number)

    def _checked(self, pending: deque[Trial], number: int) -> list[_Entrant]:
        batch: list[_Entrant] = []
        start_s, needed_s = time.monotonic(), 0.0  # What timing the batch will take, at least.
        end_s = self._end_s - (self._job.budget_s * _LEADERS_PART if number > 1 else 0)
        while pending and len(batch) < _BATCH:
            done_s = time.monotonic() + needed_s
            if (self._has_tried and done_s > end_s) or (batch and done_s > start_s + _BATCH_S):
                break
            outcome, self._has_tried = self._check(pending.popleft()), True
            if outcome.status == Outcome.FAILED or outcome.is_settled:
                self._settle(outcome)
                continue
            self._report(Report(outcome=outcome))
            self._consider_as_reference(outcome)
            batch.append(_Entrant(outcome, number))
            needed_s += min(_LEAST_REPEATS * outcome.times.median_ns / 1e9, _SLOW_TRIAL_S)
        return batch

    def _check(self, trial: Trial) -> Outcome:
        def check() -> tuple[Outcome, bool]:
            self._build(trial)
            reference = self._references.get(trial.problem)
            if reference and not self._worker.call(_BUILD_S, Bench.knows, reference):
                self._build(reference)
            return self._worker.call(self._timeout_s(trial), Bench.check, trial, reference)

        try:
            if trial.fault:
                raise TrialFailed(trial.fault)
            outcome, has_overrun = self._guarded(check)
        except TrialFailed as error:
            return Outcome(trial=trial, status=Outcome.FAILED, reason=str(error))
        if has_overrun:  # It is not launched again, since it may have damaged anything.
            self._worker.stop()
            self._built.clear()
            outcome.is_settled = True
        return outcome

    def _time(self, batch: list[_Entrant]) -> None:
        active = list(batch)
        while active:
            self._random.shuffle(active)
            for entrant in active:
                self._repeat(entrant)
            done = list(filter(self._is_done, active))
            for entrant in done:
                self._settle(entrant.outcome)
            active = [entrant for entrant in active if entrant not in done]

    def _repeat(self, entrant: _Entrant) -> None:
        outcome = entrant.outcome

        def launch() -> float:
            self._build(outcome.trial)
            start_s = time.monotonic()
            time_ns = self._worker.call(self._timeout_s(outcome.trial), Bench.time, outcome.trial)
            entrant.spent_s += time.monotonic() - start_s
            return time_ns

        try:
            entrant.times_ns.append(self._guarded(launch))
            outcome.times.CopyFrom(medians.summary(entrant.times_ns))
        except TrialFailed as error:
            outcome.status, outcome.reason = Outcome.FAILED, str(error)
            outcome.ClearField("times")

    def _is_done(self, entrant: _Entrant) -> bool:
        outcome, repeats = entrant.outcome, len(entrant.times_ns)
        if outcome.status == Outcome.FAILED or repeats >= _MOST_REPEATS:
            return True
        if entrant.spent_s > _SLOW_TRIAL_S or time.monotonic() > self._end_s:
            return repeats >= _LEAST_IN_A_HURRY
        is_known = medians.precision(outcome.times) <= self._job.precision
        is_enough = is_known or entrant.spent_s > _TRIAL_S or outcome.status == Outcome.WRONG
        return repeats >= _LEAST_REPEATS and is_enough

    def _leaders(self) -> list[_Entrant]:
        """Returns the fastest trials of each problem, unless they have met already."""
        by_problem = defaultdict(list)
        for entrant in sorted(self._entrants, key=lambda each: each.outcome.times.median_ns):
            if entrant.outcome.status == Outcome.OK:
                by_problem[entrant.outcome.trial.problem].append(entrant)
        leaders = []
        for ranked in by_problem.values():
            limit_ns = _LEAD * ranked[0].outcome.times.median_ns
            near = [each for each in ranked[:_LEADERS] if each.outcome.times.median_ns <= limit_ns]
            if len({each.batch for each in near}) > 1:
                leaders += near
        return leaders if time.monotonic() < self._end_s else []

    def _guarded(self, action: Callable[[], T]) -> T:
        """Returns what a launch gives. After a crash it tries once more, in a worker of its own."""
        is_alone = not self._built
        try:
            return action()
        except TimeoutError:
            self._built.clear()
            raise TrialFailed(
                f"it hung, or took longer than the --timeout of {self._job.timeout_s:g} s"
            ) from None
        except (Crashed, DeviceFault):
            self._built.clear()
            if is_alone:
                raise
        return self._guarded(action)

    def _timeout_s(self, trial: Trial) -> float:
        """Returns the limit for a launch, with the time to fill and to read its buffers."""
        size = sum(argument.buffer.bytes for argument in trial.arguments)
        return self._job.timeout_s + size / _SLOWEST_BYTES_A_SECOND

    def _build(self, trial: Trial) -> None:
        if trial.number not in self._built:
            self._building(Bench.build, trial)
            self._built.add(trial.number)

    def _building(self, method: Callable[[Bench, Trial], T], trial: Trial) -> T:
        try:
            return self._worker.call(_BUILD_S, method, trial)
        except TimeoutError:
            self._built.clear()
            raise TrialFailed(f"its build took longer than {_BUILD_S} s") from None
        except Crashed as error:
            raise Crashed(f"while it was built, {error}") from None

    def _consider_as_reference(self, outcome: Outcome) -> None:
        if outcome.status == Outcome.OK:
            self._references.setdefault(outcome.trial.problem, outcome.trial)

    def _settle(self, outcome: Outcome) -> None:
        outcome.is_settled = True
        self._report(Report(outcome=outcome))
