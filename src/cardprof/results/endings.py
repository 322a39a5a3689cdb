"""Finds the processes that were not sampled to their end. Records may come in any order."""

from cardprof.common.text import text
from cardprof.proto.raw_pb2 import Mapping, Task
from cardprof.results.index.summary import Summary


class Endings:
    def __init__(self) -> None:
        self._execs: dict[int, tuple[int, bytes]] = {}  # All four have each pid's latest.
        self._forks_ns: dict[int, int] = {}
        self._mappings_ns: dict[int, int] = {}
        self._exits_ns: dict[int, int] = {}

    def add_mapping(self, mapping: Mapping) -> None:
        _note(self._mappings_ns, mapping)

    def add_task(self, task: Task) -> None:
        if task.kind == Task.EXEC:
            latest = task.time_ns, task.name
            self._execs[task.pid] = max(self._execs.get(task.pid, latest), latest)
        elif task.pid == task.tid and task.kind in (Task.FORK, Task.EXIT):
            _note(self._forks_ns if task.kind == Task.FORK else self._exits_ns, task)

    def finish(self, summary: Summary) -> None:
        # Linux takes the events away where exec gives privileges, or the file cannot be read. All
        # that shows is an exit straight after the exec, before any mapping.
        summary.detached = sorted(
            {
                text(name)
                for pid, (time_ns, name) in self._execs.items()
                if self._mappings_ns.get(pid, 0) < time_ns <= self._exits_ns.get(pid, 0)
            }
        )
        if summary.target == "launch" and not summary.stopped_by:
            running = {pid for pid, ns in self._forks_ns.items() if ns > self._exits_ns.get(pid, 0)}
            latest_names = {t.pid: t.process for t in summary.threads if t.pid in running}
            summary.left_running = sorted({*latest_names.values()})


def _note(latest_ns: dict[int, int], record: Mapping | Task) -> None:
    latest_ns[record.pid] = max(latest_ns.get(record.pid, 0), record.time_ns)
