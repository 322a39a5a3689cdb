"""Starts following processes that are already running."""

import os
from contextlib import suppress

from cardprof.agent.perf.event_trial import EVERY_PROCESS
from cardprof.agent.perf.events import Events
from cardprof.agent.processes.process import Process
from cardprof.agent.processes.tracker import Tracker
from cardprof.common.errors import CardprofError

_MAX_PASSES = 10


def to_process(process: Process, events: Events, tracker: Tracker, start_ns: int) -> None:
    """Opens the events on every thread of a running process."""
    if not process.alive():
        raise CardprofError(f"there is no process {process.pid}")
    leader = int(process.read("status").partition(b"\nTgid:")[2].split()[0])
    if leader != process.pid:
        raise CardprofError(f"{process.pid} is a thread; use `--pid {leader}` for its process")
    attached: set[int] = set()
    # Threads start meanwhile. Those whose creator was already attached have inherited its events,
    # and would be sampled twice; the others need another pass.
    for _ in range(_MAX_PASSES):
        threads = set(process.threads())
        tracker.drain()
        if not (missing := threads - attached - tracker.inherited):
            break
        for tid in sorted(missing):
            with suppress(ProcessLookupError):
                events.attach(tid)
        attached |= missing
    tracker.adopt(process.pid, start_ns)


def to_card(events: Events, tracker: Tracker, start_ns: int) -> None:
    """Opens the events for all processes, and describes those that are running."""
    events.attach(EVERY_PROCESS)
    for name in os.listdir("/proc"):
        if name.isdigit():
            tracker.adopt(int(name), start_ns)
