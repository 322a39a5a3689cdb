"""Finds the descendants of a launched program that are still running when it has ended.

The side band shows every fork, also of a child that leaves its parent, its session and its
descriptors behind. /proc then says which of those processes still run.
"""

import os
import signal
import time
from collections.abc import Callable, Mapping

from cardprof.agent.processes import process as followed
from cardprof.agent.processes.users import NOBODY
from cardprof.common import sample_clock
from cardprof.common.launching.caller import has_signal
from cardprof.common.launching.family import Process
from cardprof.common.side_band import Mapped
from cardprof.common.text import printable, text
from cardprof.proto.raw_pb2 import End, Task

_TICK_NS = 10**9 // os.sysconf("SC_CLK_TCK")  # /proc rounds a process's start down to this.
_DAEMONISING_NS = 250_000_000  # How long a new process may take to detach itself.
_KILLING_NS = 2_000_000_000
_POLL_S = 0.005
_DYING_FLAGS = 0x4 | 0x400  # PF_EXITING and PF_SIGNALED.


class Descendants:
    """Call `look` when the program has ended, and `survivors` when the session is about to end.

    `processes` is the tracker's table of the processes that it has not seen to end.
    """

    def __init__(self, processes: Mapping[int, followed.Process]) -> None:
        self._processes = processes
        self._bare_execs: dict[int, Task] = {}  # By pid: those that no mapping has followed yet.
        self._hidden_since_ns: dict[str, int] = {}  # By the program's name.
        self._found: dict[int, Process] = {}
        self._presumed: set[int] = set()

    def add(self, change: Task | Mapped) -> None:
        """Watches for programs that Linux hides from perf, such as set-user-ID ones.

        They seem to exit straight after their exec, and their forks are never reported.
        """
        if isinstance(change, Mapped):
            self._bare_execs.pop(change.mapping.pid, None)
        elif change.kind == Task.EXEC:
            self._bare_execs[change.pid] = change
        elif change.kind == Task.EXIT and (executed := self._bare_execs.pop(change.pid, None)):
            self._hidden_since_ns.setdefault(printable(text(executed.name)), executed.time_ns)

    def look(self, drain: Callable[[], None], uid: int) -> None:
        """Notes which descendants run now. It first lets any that is just daemonising finish.

        `drain` brings the tracker up to date, and no other thread may use the tracker meanwhile.
        `uid` is the program's user.
        """
        deadline_ns = sample_clock.now_ns() + _DAEMONISING_NS
        while True:
            self._found = self._seen(drain, deadline_ns)
            if self._hidden_since_ns:
                self._add_unseen(uid)
            if all(map(_has_settled, self._found.values())) or sample_clock.now_ns() > deadline_ns:
                return
            time.sleep(_POLL_S)

    def survivors(self, killed_group: int | None) -> list[End.Survivor]:
        """Returns those that `look` found, but for any that has ended by itself since.

        `killed_group` is the program's process group and session, if the agent has ended it.
        """
        deadline_ns, survivors = sample_clock.now_ns() + _KILLING_NS, []
        for pid, earlier in sorted(self._found.items()):
            while (now := _running(pid)) and now.group == killed_group:
                if sample_clock.now_ns() > deadline_ns:  # The agent may not signal it.
                    break
                time.sleep(_POLL_S)
            has_ended = now != earlier
            if not has_ended or earlier.session == killed_group:
                name = (now if now and not has_ended else earlier).name.encode()
                is_presumed = pid in self._presumed
                survivors.append(
                    End.Survivor(pid=pid, name=name, was_killed=has_ended, is_presumed=is_presumed)
                )
        return survivors

    def _seen(self, drain: Callable[[], None], deadline_ns: int) -> dict[int, Process]:
        """Returns the running processes whose forks the side band has shown."""
        found: dict[int, Process] = {}
        checked: set[int] = set()
        drain()
        while unchecked := self._processes.keys() - checked:
            checked |= unchecked
            for pid in unchecked:
                process, born_ns = _running(pid), self._processes[pid].born_ns
                # A stranger that has taken over the pid started later.
                if process and not (born_ns and _start_ns(process) > born_ns + _TICK_NS):
                    found[pid] = process
            if sample_clock.now_ns() > deadline_ns:  # Some programs never stop forking.
                break
            drain()  # One that was found dead may have forked just before.
        return found

    def _add_unseen(self, uid: int) -> None:
        """Adds the running offspring of hidden programs.

        An orphan shows no ancestry. It is presumed to be a descendant if it has a hidden program's
        name, started after that program, and has the program's user and control group.
        """
        pids = (int(name) for name in os.listdir("/proc") if name.isdecimal())
        everyone = {pid: process for pid in pids if (process := _running(pid))}
        adopters, ancestor = {1}, os.getpid()  # An orphan goes to one of its ancestors.
        while ancestor in everyone and (ancestor := everyone[ancestor].parent) not in adopters:
            adopters.add(ancestor)
        orphans = {
            pid: process
            for pid, process in everyone.items()
            if process.name in self._hidden_since_ns
            and _start_ns(process) >= self._hidden_since_ns[process.name] - _TICK_NS
            and process.parent in adopters
            and pid not in self._found
            and b"\nUid:\t%d\t" % uid in _read(pid, "status")
            and _read(pid, "cgroup") == _read(os.getpid(), "cgroup")
        }
        self._found |= orphans
        self._presumed = set(orphans)
        while children := {
            pid: process
            for pid, process in everyone.items()
            if process.parent in self._found and pid not in self._found
        }:
            self._found |= children
            self._presumed |= {pid for pid in children if children[pid].parent in self._presumed}


def _running(pid: int) -> Process | None:
    """Returns a process, unless all its threads are dead or dying."""
    process = Process.read(pid)
    return process if process and _state(pid) else None


def _has_settled(process: Process) -> bool:
    """Returns False for a busy, new process: it may be about to fork, exec or leave its group."""
    is_new = sample_clock.now_ns() - _start_ns(process) < _DAEMONISING_NS
    return not (is_new and _state(process.pid) in (b"R", b"D", None))


def _state(pid: int) -> bytes | None:
    """Returns the state of the first thread that is not dying, such as R for running.

    Linux turns every fatal signal into a SIGKILL that is pending for each thread.
    """
    for tid in followed.Process(pid, NOBODY, 0).threads():
        # The fields are numbered as in proc(5).
        fields = dict(enumerate(_read(pid, f"task/{tid}/stat").rpartition(b")")[2].split(), 3))
        if fields and not (
            int(fields[9]) & _DYING_FLAGS or has_signal(int(fields[31]), signal.SIGKILL)
        ):
            return fields[3]
    return None


def _start_ns(process: Process) -> int:
    """Returns when a process started, on the samples' clock."""
    age_ns = time.clock_gettime_ns(time.CLOCK_BOOTTIME) - process.start_ticks * _TICK_NS
    return sample_clock.now_ns() - age_ns


def _read(pid: int, name: str) -> bytes:
    return followed.Process(pid, NOBODY, 0).read(name)
