"""Labels each process with its container: first by its short id, and by its name once known."""

import threading
from typing import NamedTuple

from cardprof.agent.processes import containers
from cardprof.agent.processes.process import Process
from cardprof.agent.processes.tracker import ProcessListener
from cardprof.agent.sources.source import SessionContext, Source
from cardprof.common.labels import CONTAINER
from cardprof.common.side_band import Mapped


class _Origin(NamedTuple):
    """A process that was given a label, which its descendants inherit."""

    pid: int
    time_ns: int


def _id_of(process: Process) -> str:
    container = containers.container_in(process.read("cgroup"))
    return container.id if container else ""


class Containers(Source, ProcessListener):
    def __init__(self, context: SessionContext) -> None:
        super().__init__(context)
        self._seen: set[int] = set()  # The pids whose present program has been looked at.
        self._ids: dict[int, str] = {}  # By pid.
        self._origins: dict[str, list[_Origin]] = {}  # By id.
        self._names: dict[str, str] = {}
        self._asking: threading.Thread | None = None
        self._unasked: set[str] = set()
        with open("/proc/self/cgroup", "rb") as file:
            self._own = containers.container_in(file.read())

    def on_fork(self, parent: Process, child: Process) -> None:
        self._seen.add(child.pid)
        self._ids[child.pid] = self._ids.get(parent.pid, "")

    def on_exec(self, process: Process) -> None:
        self._seen.discard(process.pid)

    def on_mapping(self, process: Process, mapped: Mapped) -> None:
        if process.pid in self._seen:
            return
        self._seen.add(process.pid)
        found = _id_of(process)
        # If the agent is in a container, that is the card.
        if found in ("", self._ids.get(process.pid)) or (self._own and found == self._own.id):
            return
        self._ids[process.pid] = found
        if found not in self._origins:
            self._unasked.add(found)
        origin = _Origin(process.pid, mapped.mapping.time_ns)
        self._origins.setdefault(found, []).append(origin)
        self.context.journal.label(CONTAINER, found[: containers.SHORT_ID_DIGITS], *origin)

    def on_exit(self, process: Process) -> None:
        self._seen.discard(process.pid)
        self._ids.pop(process.pid, None)

    def drain(self) -> None:
        if self._unasked and not (self._asking and self._asking.is_alive()):
            self._asking = threading.Thread(target=self._ask, args=(self._unasked,))
            self._unasked = set()
            self._asking.start()

    def _ask(self, wanted: set[str]) -> None:
        for found in containers.names(self.context.surroundings.environment):
            self._names |= found
            if wanted <= self._names.keys():
                return

    def stop(self, end_ns: int) -> None:
        self.close()
        self.drain()
        self.close()
        for found in self._origins.keys() & self._names.keys():
            for origin in self._origins[found]:
                self.context.journal.label(CONTAINER, self._names[found], *origin)

    def close(self) -> None:
        if self._asking:
            self._asking.join()
