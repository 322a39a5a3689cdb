"""Runs the command of `--while`, through the helper in host_command_helper.py."""

import os
import shutil
import threading
from collections.abc import Callable

from cardprof.common.errors import CardprofError, ProgramMissing, ProgramNotRunnable
from cardprof.common.launching.caller import Caller
from cardprof.common.launching.ending import DEFAULT_GRACE_S
from cardprof.recording.launching_helper import LaunchingHelper
from cardprof.recording.request import Request


def check_runnable(program: str) -> None:
    """Raises for a program that cannot be run, before a session is started for it."""
    if not shutil.which(program):
        if "/" in program and os.path.exists(program):
            raise ProgramNotRunnable(f"cannot run {program}: it is not executable")
        raise ProgramMissing(f"cannot run {program} on this host: it was not found")


class HostCommand:
    """The running command of `--while`.

    The callbacks are called from another thread. `on_end` is told whether the command was killed.
    """

    def __init__(
        self,
        request: Request,
        caller: Caller,
        on_waiting: Callable[[str], None],
        on_note: Callable[[str], None],
        on_end: Callable[[bool], None],
    ) -> None:
        self.runs = True
        self._on_waiting, self._on_note, self._on_end = on_waiting, on_note, on_end
        self._status: int | None = None
        self._error: CardprofError | None = None
        self._helper = LaunchingHelper("cardprof.recording.host_command_helper", caller)
        grace_s = DEFAULT_GRACE_S if request.grace_s is None else request.grace_s
        self._helper.send((list(map(os.fsencode, request.command)), grace_s))
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

    def stop(self, signal: int) -> None:
        """Passes on a stop, with the meaning that `StopRequest` in agent.proto gives `signal`."""
        self._helper.send(signal)

    def wait(self) -> int:
        """Returns its exit status, as a shell gives it."""
        self._listener.join()
        if self._error:
            raise self._error
        if self._status is None:
            ending = self._helper.how_it_ended()
            raise CardprofError(f"the process that ran the --while command ended with {ending}")
        return 128 - self._status if self._status < 0 else self._status

    def close(self) -> None:
        """Stops the command as a hang-up would if it still runs, and waits for its end."""
        self._helper.finish()

    def _listen(self) -> None:
        was_killed = False
        while message := self._helper.receive():
            match message:
                case ("waiting", str(waiting_for)):
                    self._on_waiting(waiting_for)
                case ("killed", str(note)):
                    was_killed = True
                    self._on_note(note)
                case ("status", int(status)):
                    self._status = status
                case CardprofError():
                    self._error = message
        self.runs = False
        try:
            self._on_end(was_killed)
        except CardprofError as error:
            self._error = self._error or error
