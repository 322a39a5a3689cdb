"""What a source of data is given, and when it is called."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from cardprof.agent.launch.injection import Injection
from cardprof.agent.launch.launcher import Surroundings
from cardprof.agent.perf.events import Events
from cardprof.agent.processes.files import FileKeeper
from cardprof.agent.spool.journal import Journal
from cardprof.agent.spool.spool import Spool
from cardprof.agent.switch import Switch
from cardprof.proto.agent_pb2 import Plan
from cardprof.proto.raw_pb2 import Header, Losses

_SLOW_HZ, _SLOW_INTERVAL_S = 99, 0.6


@dataclass(frozen=True)
class SessionContext:
    """The parts of a session that its sources share."""

    plan: Plan
    journal: Journal
    spool: Spool
    events: Events
    switch: Switch
    files: FileKeeper
    injection: Injection
    surroundings: Surroundings
    environment: dict[bytes, bytes]  # That of a launched program.
    # Returns the time before which every mapping is in the spool. No watermark may be later.
    complete_ns: Callable[[], int]
    # The tids that have called a device's API, oldest first. Only process listeners may use it.
    device_threads: dict[int, None] = field(default_factory=dict)
    # The pids whose samples have Python frames. Only process listeners may use it.
    python_pids: set[int] = field(default_factory=set)

    @property
    def is_slow(self) -> bool:
        """Whether it samples so seldom that waking up would be most of the agent's cost."""
        return 0 < self.plan.frequency_hz <= _SLOW_HZ

    def idle_interval_s(self, usual_s: float) -> float:
        """Returns how long a source may sleep while nothing is urgent."""
        return _SLOW_INTERVAL_S if self.is_slow else usual_s


class Source:
    """One kind of data in one session. Override only the methods that you need.

    They are listed in the order of their calls. `drain` runs on a thread of the source's own, and
    `losses` on the tracker's thread. The session's thread calls the rest.

    A source that needs to know of forks, mappings and exits also inherits `ProcessListener`. It is
    then drained on the tracker's thread, so it needs no lock, but it must never block.
    """

    # `drain` is called after this many seconds at the latest. The source may change it there.
    interval_s: float | None = None
    # `drain` is also called whenever one of these is readable. They are looked up after `start`.
    descriptors: Sequence[int] = ()

    @classmethod
    def is_wanted(cls, context: SessionContext) -> bool:
        """Returns whether this session needs the source. If not, it is never made."""
        return True

    def __init__(self, context: SessionContext) -> None:
        """Takes what it needs, or raises CardprofError to refuse before the program starts."""
        self.context = context

    def variables(self) -> Mapping[bytes, bytes]:
        """Returns the variables to set in a launched program, unless --no-inject was given.

        A prepared process's shims get them through their logs.
        """
        return {}

    def describe(self, header: Header) -> None:
        """Fills in its part of the header. The perf events are attached by now."""

    def start(self, pid: int | None) -> None:
        """Called after the header is written, and before a launched program runs.

        `pid` is that of the program, or None if a cgroup or the whole card is recorded.
        """

    def drain(self) -> None:
        """Writes what is new to the journal. An exception here marks the result as cut short."""

    def losses(self) -> Losses:
        """Returns how much it has lost since the session began."""
        return Losses()

    def stop(self, end_ns: int) -> None:
        """Writes its last data. The session ended at `end_ns`, and `drain` is not called again."""

    def close(self) -> None:
        """Frees what it took. It is called even if the session failed before `start`."""
