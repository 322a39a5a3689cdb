"""Labels each process with its rank or its trial, which it reads from the process's variables."""

import os
from typing import NamedTuple

from cardprof.agent.processes.process import Process
from cardprof.agent.processes.tracker import ProcessListener
from cardprof.agent.sources.source import SessionContext, Source
from cardprof.common.labels import RANK, TRIAL
from cardprof.common.ranks import LAUNCHERS, Place, place_in
from cardprof.common.side_band import Mapped
from cardprof.common.trials import TRIAL_VARIABLE

_WANTED = {name.encode() for each in LAUNCHERS for name in (each.rank, each.size, each.proof)}
_WANTED.add(TRIAL_VARIABLE.encode())
_RETRY_S = 0.02
_TRIES = 8  # Some programs really have no variables.


class _Origin(NamedTuple):
    """The process that was given a label, which its descendants inherit."""

    place: Place
    pid: int
    time_ns: int


class _Unread(NamedTuple):
    process: Process
    time_ns: int
    tries: int


class Ranks(Source, ProcessListener):
    """Reads a program's variables once. Only the rank or the trial is recorded."""

    def __init__(self, context: SessionContext) -> None:
        super().__init__(context)
        self._seen: set[int] = set()  # The pids whose present program needs no first look.
        self._unread: dict[int, _Unread] = {}
        self._origins: dict[int, _Origin] = {}  # By pid.

    def on_fork(self, parent: Process, child: Process) -> None:
        self._seen.add(child.pid)
        if origin := self._origins.get(parent.pid):
            self._origins[child.pid] = origin

    def on_exec(self, process: Process) -> None:
        self._seen.discard(process.pid)

    def on_mapping(self, process: Process, mapped: Mapped) -> None:
        if process.pid not in self._seen:
            self._seen.add(process.pid)
            self._unread[process.pid] = _Unread(process, mapped.mapping.time_ns, 0)
        if process.pid in self._unread:
            self._read(self._unread.pop(process.pid))

    def on_exit(self, process: Process) -> None:
        self._seen.discard(process.pid)
        self._unread.pop(process.pid, None)
        self._origins.pop(process.pid, None)

    def drain(self) -> None:
        for pid in list(self._unread):
            self._read(self._unread.pop(pid))
        self.interval_s = _RETRY_S if self._unread else None

    def _read(self, unread: _Unread) -> None:
        """Linux reports an exec's first mappings before it has laid out the variables."""
        process = unread.process
        if not (content := process.read("environ")):
            if unread.tries < _TRIES:
                self._unread[process.pid] = unread._replace(tries=unread.tries + 1)
                self.interval_s = _RETRY_S
            return
        pairs = (entry.partition(b"=") for entry in content.split(b"\0"))
        wanted = {os.fsdecode(n): os.fsdecode(value) for n, _, value in pairs if n in _WANTED}
        if (
            self.context.plan.launch.runs_trials
        ):  # A sweep is no rank of the job that it may run in.
            if trial := wanted.get(TRIAL_VARIABLE):
                self.context.journal.label(TRIAL, trial, process.pid, unread.time_ns)
        elif place := place_in(wanted):
            self._label(_Origin(place, process.pid, unread.time_ns))

    def _label(self, new: _Origin) -> None:
        journal, inherited = self.context.journal, self._origins.get(new.pid)
        if inherited and inherited.place == new.place:
            return
        if inherited and inherited.place.launcher != new.place.launcher:
            # What seemed a rank is a launcher, as in `srun torchrun`.
            journal.label(RANK, "", inherited.pid, inherited.time_ns)
        journal.label(RANK, str(new.place.rank), new.pid, new.time_ns)
        self._origins[new.pid] = new
