"""Asks a program and its family to end, waits for them, and kills them only as a last resort."""

import logging
import os
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from cardprof.common.launching.family import Family, Process
from cardprof.common.launching.group_signals import GroupSignals

log = logging.getLogger(__name__)

DEFAULT_GRACE_S = 120.0
_POLL_S = 0.05
_UNREMARKABLE_WAIT_S = 1.0
_REQUEST_DELAY_S = 5.0
_MOST_NAMES = 3


class Ending:
    """The end of one program. `request` may be called from any thread.

    `group_signals` is None where the program has a process group of its own.
    """

    def __init__(
        self,
        family: Family,
        grace_s: float,
        group_signals: GroupSignals | None,
        note: Callable[[str], None],
    ) -> None:
        self.was_interrupted = False
        self.has_killed = False
        self._family, self._grace_s, self._note = family, grace_s, note
        self._group_signals = group_signals
        self._lock = threading.Lock()
        self._requested = threading.Event()
        self._is_over = False
        self._watcher: threading.Thread | None = None
        self._waiting_since_s = 0.0
        self._awaited: list[Process] = []
        # These describe the unattended stop, if there has been one.
        self._deadline_s: float | None = None
        self._signal = 0
        self._told: set[Process] = set()
        self._untold: set[Process] = set()  # They ran at that time, under a parent that was told.

    @property
    def waiting_for(self) -> str:
        """A phrase that follows "Waiting for", or nothing until the wait has become noticeable."""
        awaited = self._awaited
        if not awaited or time.monotonic() - self._waiting_since_s < _UNREMARKABLE_WAIT_S:
            return ""
        limit = "" if self._deadline_s is None else f", for at most {self._grace_s:g} s"
        return f"{_names(awaited)} to end{limit}"

    def request(self, number: int) -> None:
        """Passes on a stop. `StopRequest` in agent.proto says what each signal means."""
        with self._lock:
            if self._is_over or self.has_killed:
                return
            if number == signal.SIGKILL:
                if killed := self._kill():
                    self._note(f"SIGKILL was sent to {killed}, at a user's request.")
            elif number == signal.SIGINT:
                self._interrupt()
            elif self._deadline_s is None:
                self._deadline_s = time.monotonic() + self._grace_s
                if number or not self.was_interrupted:
                    self._terminate(number or signal.SIGTERM)
            self._watch()
        self._requested.set()

    def wait(self) -> None:
        """Returns once the program has ended, and after a stop, also its family."""
        if self._is_over:
            return
        os.waitid(os.P_PID, self._family.pid, os.WEXITED | os.WNOWAIT)
        if self._group_signals and self._group_signals.is_any_pending():
            self._requested.wait(_REQUEST_DELAY_S)  # The program was quicker than the host.
        self._join()

    def end_leftovers(self) -> None:
        """Makes an unattended stop of what is left in the process group of a program that ended."""
        with self._lock:
            left = [p for p in self._family.look() if p.group == self._family.group]
            if left and not self.has_killed:
                self._deadline_s = time.monotonic() + self._grace_s
                self._signal = signal.SIGTERM
                for process in left:
                    self._tell(process)
                self._watch()
        self._join()

    def close(self) -> None:
        """Stops all signalling. Call it before the program is reaped, and its pid can be reused."""
        with self._lock:
            self._is_over = True

    def _has_reached_us(self, number: int) -> bool:
        return self._group_signals is not None and self._group_signals.take(number)

    def _interrupt(self) -> None:
        """Gives Ctrl-C to the program's process group, as a terminal does."""
        self.was_interrupted = True
        has_reached_us = self._has_reached_us(signal.SIGINT)
        members, group = self._family.look(), self._family.group
        if has_reached_us and group == os.getpgrp():
            log.debug("Ctrl-C has reached the program by itself")
        elif group == self._family.pid:
            log.debug("sending SIGINT to the process group %d", group)
            with suppress(OSError):
                os.killpg(group, signal.SIGINT)
        else:  # The group also holds cardprof, and perhaps the caller.
            log.debug("sending SIGINT to %s", _names(members))
            for process in members:
                if process.group == group:
                    process.send(signal.SIGINT)

    def _terminate(self, number: int) -> None:
        self._signal = number
        members = [p for p in self._family.look() if p.session == self._family.session]
        self._untold = set(members)
        for arrived in (number, signal.SIGHUP):
            if self._has_reached_us(arrived):
                reached = {p for p in members if p.group == os.getpgrp() and not p.ignores(arrived)}
                self._told |= reached
                self._untold -= reached
        self._tell_orphans(members)

    def _tell_orphans(self, members: list[Process]) -> None:
        """Signals those that have no parent in the family, such as the program itself."""
        pids = {process.pid for process in members}
        for process in members:
            if process.parent not in pids and process in self._untold:
                self._tell_branch(process, members)

    def _tell_branch(self, top: Process, members: list[Process]) -> None:
        """Signals a process, and its children unless it can be expected to see to them.

        A program that catches the signal may need its workers while it saves. A shell runs its
        trap only when its present command has ended.
        """
        branch = [top]
        for process in branch:  # The list grows as it is read.
            if not process.catches(self._signal) or process.is_shell():
                branch += [child for child in members if child.parent == process.pid]
        for process in branch:
            self._tell(process)

    def _tell(self, process: Process) -> None:
        self._untold.discard(process)
        if process not in self._told:
            self._told.add(process)
            log.debug("sending signal %d to %s", self._signal, _names([process]))
            process.send(self._signal)
            if process.is_suspended:
                process.send(signal.SIGCONT)

    def _kill(self) -> str:
        """Kills the whole family, and returns its names."""
        self.has_killed = True
        victims: list[Process] = []
        # All are stopped first, or one could start a child that nobody would find.
        for _ in range(10):
            if not (new := [p for p in self._family.look() if p not in victims]):
                break
            victims += new
            for process in new:
                process.send(signal.SIGSTOP)
        for process in victims:
            process.send(signal.SIGKILL)
        return _names(victims)

    def _watch(self) -> None:
        self._awaited = self._look()
        if not self._watcher:
            self._waiting_since_s = time.monotonic()
            self._watcher = threading.Thread(target=self._follow, daemon=True)
            self._watcher.start()

    def _join(self) -> None:
        with self._lock:
            watcher = self._watcher
        if watcher:
            watcher.join()

    def _look(self) -> list[Process]:
        """Returns the processes that the stop concerns. Daemons have left the session."""
        family, members = self._family, self._family.look()
        if self.has_killed:  # One that is stuck in a driver may never end.
            return [p for p in members if p.pid == family.pid]
        if self._signal:
            return [p for p in members if p.session == family.session]
        return [
            p
            for p in members
            if p.pid == family.pid or (p.group == family.group and not p.is_background_job())
        ]

    def _follow(self) -> None:
        while True:
            time.sleep(_POLL_S)
            with self._lock:
                had_some = bool(self._awaited)
                if not (had_some and all(process.is_running() for process in self._awaited)):
                    self._awaited = self._look()
                # It takes two looks, since the agent hears of a new process a moment late.
                if self._is_over or not (had_some or self._awaited):
                    self._watcher = None
                    return
                if self._deadline_s is not None and self._awaited and not self.has_killed:
                    self._insist(self._deadline_s - time.monotonic())

    def _insist(self, left_s: float) -> None:
        if left_s <= 0:
            if killed := self._kill():
                self._note(
                    f"SIGKILL was sent to {killed}, which had not ended {self._grace_s:g} s after "
                    "being asked to. `record --grace SECONDS` allows more time."
                )
            self._awaited = self._look()
        elif left_s < self._grace_s / 2 or self._has_died_of_a_signal():
            # Until then, an orphan may be finishing what its parent asked of it.
            self._tell_orphans(self._awaited)

    def _has_died_of_a_signal(self) -> bool:
        state = os.waitid(os.P_PID, self._family.pid, os.WEXITED | os.WNOWAIT | os.WNOHANG)
        return state is not None and state.si_code != os.CLD_EXITED


def _names(processes: list[Process]) -> str:
    names = [f"{process.name} (pid {process.pid})" for process in processes[:_MOST_NAMES]]
    if len(processes) > _MOST_NAMES:
        names.append(f"{len(processes) - _MOST_NAMES:,} more")
    if len(names) < 2:
        return "".join(names)
    return f"{', '.join(names[:-1])} and {names[-1]}"
