"""Runs a sweep: times its trials, and then profiles them if it is to leave a result."""

import random
import secrets
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from cardprof.analysis.table import Table
from cardprof.analysis.trials import trials
from cardprof.common.errors import CardprofError
from cardprof.common.trials import reports
from cardprof.proto.trials_pb2 import Job, Outcome, Report, Sweep, Trial
from cardprof.results import sweep as stored
from cardprof.results.folder import FORMAT, Manifest, ResultFolder
from cardprof.workbench import jobs, mismatches
from cardprof.workbench.settings import Settings
from cardprof.workbench.stage import Stage, run_here

_TIMING_PART = 0.75  # Of a budget, if trials are profiled too.
_LONGEST_REPORT = 16 << 20
_SHORTEST_BUDGET_S = 1e-3  # A job takes 0 for no limit.


class Sweeping:
    """One run of a sweep. `command` is what the user typed, for messages that repeat it."""

    def __init__(
        self,
        settings: Settings,
        stage: Stage,
        output: Path | None,
        command: Sequence[str],
        progress: Callable[[str], None],
    ) -> None:
        self._settings, self._stage, self._output = settings, stage, output
        self._command, self._progress = command, progress
        self._state = stored.SweepState()
        self._unsaved: list[Report] = []  # A result is made only once there is an outcome.
        self._unread, self._error = b"", ""
        self._start_s = time.monotonic()
        self._to_profile = 0
        self.was_interrupted = False

    def run(self) -> Table:
        """Returns the table of all trials so far, also after a Ctrl-C or an error half way."""
        with ExitStack() as self._cleanup:
            scratch = self._cleanup.enter_context(TemporaryDirectory(prefix="cardprof-sweep-"))
            (folder := Path(scratch, "job")).mkdir()
            self._stage.check()
            self._progress("making the inputs")
            plan = jobs.planned(self._settings, folder, self._stage.card)
            self._begin(plan)
            try:
                self._time(plan.job, folder / "job")
                if self._output and not self._error:
                    self._profile(plan.job, folder / "job", self._output)
            except KeyboardInterrupt:
                self.was_interrupted = True
            except CardprofError as error:
                self._error = self._error or str(error)
        if self._error and not self._state.outcomes:
            raise CardprofError(self._error)
        table = trials(self._state)
        table.notes += plan.notes + self._next_steps()
        if self._error:
            table.failures.append(self._error)
        elif not any(row["status"] == "ok" for row in table.rows):
            table.failures.append("no trial is ok")
        return table

    def _begin(self, plan: jobs.Planned) -> None:
        """Takes up the result of an earlier run of the same sweep, if there is one."""
        if self._output and (earlier := stored.read(self._output)):
            if earlier.sweep.fingerprint != plan.fingerprint:
                raise CardprofError(
                    f"{self._output} holds a sweep with other sources, values or inputs, and is "
                    "never overwritten; choose another -o"
                )
            self._cleanup.enter_context(stored.locked(self._output))
            self._state = earlier
            return
        if self._output:
            ResultFolder.check_unused(self._output)
        count, precision = len(plan.job.trials), plan.job.precision
        sweep = Sweep(fingerprint=plan.fingerprint, trial_count=count, precision=precision)
        self._take(Report(sweep=sweep))

    def _time(self, whole: Job, path: Path) -> None:
        job = Job()
        job.CopyFrom(whole)
        job.settled.extend(each for each in self._state.outcomes.values() if each.is_settled)
        if len(job.settled) >= len(job.trials):
            return
        if self._settings.budget_s:
            job.budget_s = self._left_s(_TIMING_PART if self._output else 1)
            del job.trials[:]
            job.trials.extend(_shuffled(whole.trials))
        path.write_bytes(job.SerializeToString())
        self._progress("building the first trial")
        (self._stage.run_on_card if self._stage.card else run_here)(path, self._on_output)

    def _profile(self, whole: Job, path: Path, result: Path) -> None:
        job = Job(task=Job.PROFILE, sources=whole.sources, device=whole.device)
        job.timeout_s, job.budget_s = whole.timeout_s, self._left_s(1)
        job.is_measured = self._stage.measures_launches
        job.trials.extend(self._unprofiled())
        self._to_profile = len(job.trials) + len(self._state.profiled)
        if not job.trials:
            return
        path.write_bytes(job.SerializeToString())
        self._progress("profiling the trials")
        cards = len(ResultFolder.open(result).manifest.cards)
        try:
            self._stage.record(path, self._on_output, result)
        finally:
            if len(ResultFolder.open(result).manifest.cards) > cards:
                self._save()
            else:
                self._state.profiled -= {trial.number for trial in job.trials}

    def _unprofiled(self) -> list[Trial]:
        """Returns the trials that can be profiled and have not been, the fastest first."""
        state = self._state
        timed = [each for each in state.outcomes.values() if each.times.repeats > 1]
        timed.sort(key=lambda outcome: (outcome.status, outcome.times.median_ns))
        return [each.trial for each in timed if each.trial.number not in state.profiled]

    def _left_s(self, part: float) -> float:
        if not (budget_s := self._settings.budget_s):
            return 0
        return max(budget_s * part - (time.monotonic() - self._start_s), _SHORTEST_BUDGET_S)

    def _on_output(self, data: bytes) -> None:
        *lines, self._unread = (self._unread[-_LONGEST_REPORT:] + data).split(b"\n")
        for report in filter(None, map(reports.from_line, lines)):
            if report.HasField("mismatch"):
                self._error = mismatches.message(report.mismatch, self._command)
            elif report.HasField("error"):
                self._error = report.error
            elif not report.HasField("sweep"):
                self._take(report)

    def _take(self, report: Report) -> None:
        state = self._state
        state.add(report)
        self._unsaved.append(report)
        if report.HasField("profiled"):  # That is saved together with the recording.
            self._progress(f"profiled {len(state.profiled):,} of {self._to_profile:,} trials")
        elif report.HasField("outcome"):
            self._save()
            verb = "timing" if report.outcome.is_settled else "checking"
            self._progress(f"{verb} trials: {len(state.outcomes):,} of {state.sweep.trial_count:,}")

    def _save(self) -> None:
        if self._output and self._unsaved[:1] and self._unsaved[0].HasField("sweep"):
            with ResultFolder.claimed(self._output):
                ResultFolder(self._output, Manifest(FORMAT, secrets.token_hex(8), [])).save()
            self._cleanup.enter_context(stored.locked(self._output))
        while self._unsaved:
            report = self._unsaved.pop(0)
            if self._output:
                stored.append(self._output, report)

    def _next_steps(self) -> list[str]:
        state, notes = self._state, []
        is_whole = (
            sum(each.is_settled for each in state.outcomes.values()) >= state.sweep.trial_count
        )
        if not self._output:
            return [] if is_whole else ["With -o RESULT, a later run goes on where this one ends."]
        if left := len(self._unprofiled()):
            notes.append(f"{left:,} of the timed trials are not profiled yet.")
        if left or not is_whole:
            notes.append("The same command goes on from here.")
        right = (state.outcomes[n] for n in state.profiled & state.outcomes.keys())
        right = (outcome for outcome in right if outcome.status == Outcome.OK)
        if best := min(right, key=lambda outcome: outcome.times.median_ns, default=None):
            notes.append(
                f"`cardprof advise {self._output} --trial {best.trial.number}` looks into a trial, "
                "as do `report`, `annotate` and `kernels`."
            )
        return notes


def _shuffled(in_order: Sequence[Trial]) -> list[Trial]:
    """Returns the trials in a seeded random order, but with each problem's first before its others.

    That is the one whose output counts as right, as it does without a budget.
    """
    firsts = {trial.problem: trial for trial in reversed(in_order)}
    order: dict[int, Trial] = {}
    for trial in (in_order[0], *random.Random(0).sample(list(in_order), len(in_order))):
        for each in (firsts[trial.problem], trial):
            order.setdefault(each.number, each)
    return list(order.values())
