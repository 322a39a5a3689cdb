"""What an index knows of one card's recording, apart from the samples themselves."""

from msgspec import Struct

INDEX_VERSION = 1


class Thread(Struct, array_like=True):
    """One thread of one process image. An exec starts a new one."""

    pid: int
    tid: int
    process: str
    name: str


class EventSummary(Struct):
    name: str
    is_time: bool  # Its periods are nanoseconds.
    frequency_hz: int  # 0 if it has a fixed period.
    samples: int = 0
    lost: int | None = None  # None where Linux could not count.
    lost_at_least: int = 0


class Summary(Struct):
    version: int = INDEX_VERSION
    stamp: str = ""  # Differs for every build of the index. Names belong to one build.
    raw_bytes: int = 0
    saved_files: str = ""  # A digest of the files from `dynamic` directories that went in.
    unwound: dict[int, int] = {}

    recorder: str = ""
    architecture: str = ""
    linux_release: str = ""
    hostname: str = ""
    cpus: int = 0
    target: str = ""
    command: list[str] = []
    variables: list[str] = []
    call_graph: str = "none"
    start_ns: int = 0  # On the card's clock. The time column counts from here.
    duration_ns: int = 0

    events: list[EventSummary] = []
    threads: list[Thread] = []
    lost_side_band: int | None = None
    lost_of_unknown_event: int = 0
    throttles: int = 0
    malformed: int = 0
    cut_stacks: int = 0
    notes: list[str] = []

    exit_code: int | None = None
    signal: int | None = None
    stopped_by: str = ""
    cut_short: str = ""

    @property
    def samples(self) -> int:
        return sum(event.samples for event in self.events)
