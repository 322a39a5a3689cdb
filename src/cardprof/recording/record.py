"""Carries out a request, for the command line and the Python API alike."""

from contextlib import nullcontext

from cardprof.common.launching.caller import Caller
from cardprof.recording.local_agent import LocalAgent
from cardprof.recording.observer import Observer
from cardprof.recording.request import Outcome, Request
from cardprof.recording.signals import StopSignals


def record(
    request: Request, caller: Caller, observer: Observer, signals: StopSignals | None = None
) -> Outcome:
    """Records, and returns once the result is complete. Only the main thread may call it."""
    with nullcontext() if request.cards else LocalAgent(caller, observer.tell) as local:
        from cardprof.recording import session  # Slow, so only now that the agent is starting too.

        return session.run(request, caller, observer, signals or StopSignals(caller), local)
