"""Notes when another process shares a GPU with the program, which changes all its times there."""

import json
import threading
from collections.abc import Iterable

from cardprof.agent.gpu import sharing, vendors
from cardprof.agent.gpu.interface import Vendor
from cardprof.agent.processes.pid_namespace import covers_whole_card
from cardprof.agent.processes.process import Process
from cardprof.agent.processes.tracker import ProcessListener
from cardprof.agent.sources.source import SessionContext, Source
from cardprof.common.helper_process import Helper
from cardprof.common.side_band import Mapped

_ENDING_S = 3


class GpuSharing(Source, ProcessListener):
    """It costs nothing until one of the session's processes loads a GPU's driver."""

    @classmethod
    def is_wanted(cls, context: SessionContext) -> bool:
        return not covers_whole_card(context.plan)  # Then no process is another's.

    def __init__(self, context: SessionContext) -> None:
        super().__init__(context)
        self._pids: set[int] = set()
        self._seen: list[sharing.Users] = []
        self._watchers: dict[str, threading.Thread] = {}  # By vendor.
        self._is_over = threading.Event()

    def on_mapping(self, process: Process, mapped: Mapped) -> None:
        vendor = vendors.of_driver(mapped.mapping.path)
        if not vendor or self._is_over.is_set():
            return
        self._pids.add(process.pid)
        if vendor.name not in self._watchers:
            watcher = threading.Thread(target=self._watch, args=(vendor,))
            watcher.start()
            self._watchers[vendor.name] = watcher

    def on_fork(self, parent: Process, child: Process) -> None:
        if parent.pid in self._pids:
            self._pids.add(child.pid)

    def _watch(self, vendor: Vendor) -> None:
        with Helper(vendor.users_helper) as helper:
            assert helper.stdin and helper.stdout
            reader = threading.Thread(target=self._read, args=(helper.stdout,))
            reader.start()
            self._is_over.wait()
            helper.stdin.close()
            reader.join(_ENDING_S)
            if reader.is_alive():
                helper.kill()
            if helper.wait() and vendor.has_driver():
                self.context.journal.note(
                    "It is not known whether another process shared the GPU, because the process "
                    f"that asks its driver ended with {helper.how_it_ended()}."
                )

    def _read(self, lines: Iterable[bytes]) -> None:
        for device, present, working in map(json.loads, lines):
            self._seen.append(sharing.Users(device, frozenset(present), frozenset(working)))

    def stop(self, end_ns: int) -> None:
        self.close()
        for note in sharing.notes(self._seen, frozenset(self._pids)):
            self.context.journal.note(note)

    def close(self) -> None:
        self._is_over.set()
        for watcher in list(self._watchers.values()):
            watcher.join()
