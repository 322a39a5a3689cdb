"""What a session records when it launches nothing: a process's family, a cgroup or the card."""

import os
from collections.abc import Callable

from cardprof.agent.launch.launcher import Surroundings
from cardprof.agent.perf.events import Events
from cardprof.agent.processes import cgroups, containers
from cardprof.agent.processes.attach import Attacher
from cardprof.agent.processes.process import Process
from cardprof.agent.processes.tracker import Tracker
from cardprof.agent.processes.users import NOBODY
from cardprof.proto.agent_pb2 import Plan

_USUAL_INTERVAL_S, _CGROUP_INTERVAL_S = 0.05, 0.02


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
        # An embedded agent's parent is the `record` command.
        own_pids = {os.getpid(), *([os.getppid()] if surroundings.inherited else [])}
        self._attacher = Attacher(events, tracker, note, own_pids)
        self._process = Process(plan.pid, NOBODY, 0) if plan.HasField("pid") else None
        self._cgroup, self._is_container = b"", plan.HasField("container")
        if self._is_container:
            self._cgroup = containers.cgroup_of(plan.container, surroundings.environment)
        elif plan.HasField("cgroup"):
            self._cgroup = cgroups.find(plan.cgroup)
        self.interval_s = _CGROUP_INTERVAL_S if self._cgroup else _USUAL_INTERVAL_S

    def attach(self, start_ns: int) -> None:
        if self._process:
            self._attacher.to_family(self._process, start_ns)
        elif self._cgroup:
            self._attacher.to_cgroup(self._cgroup, start_ns)
        else:
            self._attacher.to_card(start_ns)

    def keep_up(self) -> bool:
        """Follows any process that has joined the cgroup. Returns whether the target is there."""
        if self._cgroup:
            has_members = self._attacher.to_cgroup(self._cgroup)
            return has_members if self._is_container else os.path.isdir(self._cgroup)
        return not self._process or self._process.alive()
