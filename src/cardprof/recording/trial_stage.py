"""Runs the jobs of a sweep in sessions: on a card, or to profile their trials."""

import dataclasses
import os
import secrets
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from cardprof.common.errors import CardprofError
from cardprof.common.gpu_analyses import KERNELS
from cardprof.common.launching.caller import Caller
from cardprof.common.text import text
from cardprof.common.trials import CAPTURE_RANGE
from cardprof.recording.observer import Observer
from cardprof.recording.record import record
from cardprof.recording.request import Request
from cardprof.recording.signals import StopSignals

OnOutput = Callable[[bytes], None]

_COMMAND = "cardprof-sweep"  # What a result shows in place of the runner's long command.
_NEVER_S = 10**9
_KEPT_ERROR_BYTES = 300


class _Relay:
    """An `Observer` that passes on the runner's reports, and keeps the end of its errors."""

    def __init__(self, observer: Observer, on_output: OnOutput) -> None:
        self.tell, self._on_output, self.errors = observer.tell, on_output, b""
        self._observer = observer

    def progress(self, text: str) -> None:
        if text:
            self._observer.progress(text)

    def output(self, descriptor: int, data: bytes) -> None:
        if descriptor == 1:
            self._on_output(data)
        else:
            self.errors = (self.errors + data)[-_KEPT_ERROR_BYTES:]


class TrialStage:
    """A `workbench.stage.Stage`. `request` has the card, the daemon and the analysis."""

    def __init__(self, request: Request, observer: Observer) -> None:
        self._request, self._observer = request, observer
        self.card = request.cards[0] if request.cards else None
        self.measures_launches = KERNELS in request.analyses

    def check(self) -> None:
        if self._request.analyses:
            from cardprof.recording.plan import plan_of

            plan_of(self._request)

    def run_on_card(self, job: Path, on_output: OnOutput) -> None:
        unmeasured = dataclasses.replace(
            self._request,
            output=job.parent.with_name("unmeasured"),
            analyses=(),
            jit_lines=False,
            no_inject=True,
            no_utilisation=True,
            call_graph="none",
            delay_s=_NEVER_S,
        )
        self._run(unmeasured, job, on_output)

    def record(self, job: Path, on_output: OnOutput, result: Path) -> None:
        from cardprof.recording.joining import move_card

        part = result.absolute().with_name(f"{result.name}.part-{secrets.token_hex(4)}")
        profiled = dataclasses.replace(
            self._request, output=part, capture_range=CAPTURE_RANGE, no_launch_stacks=True
        )
        try:
            self._run(profiled, job, on_output)
        finally:
            if part.exists():
                move_card(part, result)

    def _run(self, request: Request, job: Path, on_output: OnOutput) -> None:
        path = job.relative_to(job.parent.parent) if self.card else job
        request = dataclasses.replace(
            request,
            command=(_COMMAND, str(path)),
            runs_trials=True,
            sent_paths=(job.parent,) if self.card else (),
        )
        relay = _Relay(self._observer, on_output)
        with closing(Caller.of_command()) as user, _heard(user, relay) as caller:
            signals = StopSignals(caller)
            status = record(request, caller, relay, signals).exit_status
        if signals.first:
            raise KeyboardInterrupt
        if status:
            last = text(relay.errors).strip().rpartition("\n")[2]
            words = f', after it wrote "{last}"' if last else ""
            raise CardprofError(f"the runner of trials ended with status {status}{words}")


@contextmanager
def _heard(user: Caller, relay: _Relay) -> Iterator[Caller]:
    """Gives a caller whose program, if it runs on this machine, writes its reports to `relay`."""
    reading, writing = os.pipe()

    def listen() -> None:
        with open(reading, "rb") as lines:
            for line in lines:
                relay.output(1, line)

    (listener := threading.Thread(target=listen, daemon=True)).start()
    try:
        yield user._replace(streams=(None, writing, user.streams[2]))
    finally:
        os.close(writing)
        listener.join(5)
