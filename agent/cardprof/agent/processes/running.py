"""What a session records when it launches nothing: a process's family, a cgroup or all."""

import os
from collections.abc import Callable
from contextlib import suppress

from cardprof.agent import system_calls
from cardprof.agent.launch.launcher import Surroundings
from cardprof.agent.perf.events import Events
from cardprof.agent.processes import cgroups, containers, pid_namespace
from cardprof.agent.processes.attach import Attacher
from cardprof.agent.processes.process import Process
from cardprof.agent.processes.tracker import Tracker
from cardprof.agent.processes.users import NOBODY
from cardprof.proto.agent_pb2 import Plan

_SHORTEST_INTERVAL_S, _PROCESS_INTERVAL_S, _LONGEST_INTERVAL_S = 0.02, 0.05, 1.0
_MOST_MISSED_SAMPLES = 19  # Of a thread that enters a cgroup without any sign.


class RunningTarget:
    """Attaches to the plan's target, and keeps up with it. It needs the tracker for itself."""

    def __init__(
        self,
        plan: Plan,
        events: Events,
        tracker: Tracker,
        surroundings: Surroundings,
        note: Callable[[str], None],
    ) -> None:
        self._is_namespace = plan.HasField("all") and not pid_namespace.sees_every_process()
        # An embedded agent's parent is the `record` command.
        own_pids = {os.getpid(), *([os.getppid()] if surroundings.inherited else [])}
        if self._is_namespace:
            own_pids = set()
            note(
                "The agent runs in a PID namespace, as in a container, so --all covers only the "
                "processes in there. For the whole card, start that container with --pid=host."
            )
        self._attacher = Attacher(events, tracker, note, own_pids)
        self._process = Process(plan.pid, NOBODY, 0) if plan.HasField("pid") else None
        self._cgroup: cgroups.Members | None = None
        self._is_container, self._process_descriptor = plan.HasField("container"), None
        if self._is_container:
            folder = containers.cgroup_of(plan.container, surroundings.environment)
            self._cgroup = cgroups.Members(folder)
        elif plan.HasField("cgroup"):
            self._cgroup = cgroups.Members(cgroups.find(plan.cgroup))
        elif self._process:
            with suppress(OSError):
                self._process_descriptor = system_calls.process_descriptor(plan.pid)
        missed_s = _MOST_MISSED_SAMPLES / plan.frequency_hz if plan.frequency_hz else 0
        self._watched_s = min(max(missed_s, _SHORTEST_INTERVAL_S), _LONGEST_INTERVAL_S)

    @property
    def descriptors(self) -> list[int]:
        """When one of these is readable, `keep_up` is due."""
        descriptor = self._cgroup.descriptor if self._cgroup else self._process_descriptor
        return [] if descriptor is None else [descriptor]

    @property
    def interval_s(self) -> float | None:
        """The longest time between two calls of `keep_up`."""
        if self._cgroup:
            return self._watched_s if self._cgroup.is_watching else _SHORTEST_INTERVAL_S
        if self._is_namespace:
            return self._watched_s
        if self._process:
            return _LONGEST_INTERVAL_S if self.descriptors else _PROCESS_INTERVAL_S
        return None

    def attach(self, start_ns: int) -> None:
        if self._process:
            self._attacher.to_family(self._process, start_ns)
        elif self._cgroup:
            self._attacher.to_members(self._cgroup.listed(), start_ns)
        elif self._is_namespace:
            self._attacher.to_members(set(pid_namespace.visible_pids()), start_ns)
        else:
            self._attacher.to_card(start_ns)

    def keep_up(self) -> bool:
        """Follows the processes that have come in. Returns whether the target is there."""
        if self._cgroup:
            self._attacher.to_members(members := self._cgroup.listed())
            return bool(members) if self._is_container else os.path.isdir(self._cgroup.folder)
        if self._is_namespace:
            self._attacher.to_members(set(pid_namespace.visible_pids()))
        return not self._process or self._process.alive()

    def close(self) -> None:
        if self._cgroup:
            self._cgroup.close()
        if self._process_descriptor is not None:
            os.close(self._process_descriptor)
