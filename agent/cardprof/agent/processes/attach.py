"""Starts following processes that are already running."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress

from cardprof.agent.perf.event_trial import EVERY_PROCESS
from cardprof.agent.perf.events import Events
from cardprof.agent.processes.pid_namespace import visible_pids
from cardprof.agent.processes.process import Process
from cardprof.agent.processes.tracker import Tracker
from cardprof.agent.processes.users import NOBODY
from cardprof.common import sample_clock
from cardprof.common.errors import CardprofError

_MAX_PASSES = 10


def _children() -> dict[int, list[int]]:
    """Returns the children of each process."""
    children = defaultdict(list)
    for pid in visible_pids():
        if fields := Process(pid, NOBODY, 0).read("stat").rpartition(b")")[2].split():
            children[int(fields[1])].append(pid)
    return children


def _family(roots: Iterable[int], children: dict[int, list[int]]) -> list[int]:
    """Returns these processes and their descendants, each after its parent."""
    found = list(roots)
    for pid in found:
        found += children.pop(pid, ())
    return found


class Attacher:
    """Opens a session's events on running processes. It needs the tracker for itself.

    `own_pids` and their descendants are cardprof's, and are left out.
    """

    def __init__(
        self, events: Events, tracker: Tracker, note: Callable[[str], None], own_pids: set[int]
    ) -> None:
        self._events, self._tracker, self._note = events, tracker, note
        self._own_pids = own_pids
        self._passed_over: set[int] = set()

    def to_card(self, start_ns: int) -> None:
        """Opens the events for all processes, and describes those that are running."""
        self._events.attach(EVERY_PROCESS)
        for pid in visible_pids():
            self._tracker.adopt(pid, start_ns)

    def to_family(self, process: Process, start_ns: int) -> None:
        """Follows a process and its descendants."""
        if not process.alive():
            raise CardprofError(f"there is no process {process.pid}")
        leader = int(process.read("status").partition(b"\nTgid:")[2].split()[0])
        if leader != process.pid:
            raise CardprofError(f"{process.pid} is a thread; use `--pid {leader}` for its process")
        self._own_pids.discard(process.pid)
        self._to_process(process, start_ns)
        for _ in range(_MAX_PASSES):
            if not self._to_new(_family([process.pid], _children()), start_ns):
                break

    def to_members(self, members: set[int], start_ns: int = 0) -> None:
        """Follows those processes of a cgroup or a namespace that are new.

        Give `start_ns` the first time. It then raises if no member can be sampled.
        """
        self._passed_over &= members
        self._to_new(sorted(members), start_ns or sample_clock.now_ns(), needs_one=bool(start_ns))

    def _to_new(self, pids: list[int], time_ns: int, needs_one: bool = False) -> bool:
        """Follows those that are not followed yet, and returns whether there were any."""
        if not {*pids} - {*self._tracker.pids()} - self._passed_over:
            return False
        self._passed_over.update(_family(self._own_pids, _children()))
        self._events.release_ended()  # Processes may enter a cgroup for as long as it is stored.
        has_new, refusals = False, []
        for pid in pids:
            self._tracker.drain()  # A child of a followed process has inherited the events.
            if self._tracker.follows(pid) or pid in self._passed_over:
                continue
            try:
                if (process := Process(pid, NOBODY, 0)).alive():
                    self._to_process(process, time_ns)
                    has_new = True
                    continue
            except CardprofError as error:
                if process.alive():
                    refusals.append(error)
            self._passed_over.add(pid)
        if refusals and needs_one and not has_new:
            raise refusals[0]
        if refusals:
            self._note(f"Some processes are not sampled: the agent {refusals[0]}.")
        return has_new

    def _to_process(self, process: Process, time_ns: int) -> None:
        attached: set[int] = set()
        # Threads start meanwhile. Those whose creator was already attached have inherited its
        # events, and would be sampled twice; the others need another pass.
        for _ in range(_MAX_PASSES):
            threads = set(process.threads())
            self._tracker.drain()
            if not (missing := threads - attached - self._tracker.inherited):
                break
            for tid in sorted(missing):
                with suppress(ProcessLookupError):
                    self._events.attach(tid)
            attached |= missing
        self._tracker.adopt(process.pid, time_ns)
