"""What an index knows of one card's recording, apart from the samples themselves."""

from msgspec import Struct

INDEX_VERSION = 9


class Thread(Struct, array_like=True):
    """One thread of one process image. An exec starts a new one."""

    pid: int
    tid: int
    process: str
    name: str


class Total(Struct):
    """What an event's counter said at the end."""

    value: float  # Scaled to the whole time, in the event's unit.
    measured_share: float  # Below 1 if it took turns with others.


class CounterSummary(Struct):
    name: str
    unit: str
    scale: float
    total: Total | None = None


class Context(Struct):
    """As in raw.proto."""

    model: str
    cores: int
    sockets: int
    numa_nodes: int
    allowed_cpus: int
    lowest_mhz: int
    highest_mhz: int
    memory_bytes: int
    least_available_bytes: int
    watched_ns: int
    others_cpu_ns: int
    stolen_ns: int
    others: list[tuple[str, int, int]]  # Name, pid and CPU time.


class EventSummary(Struct):
    name: str
    is_time: bool  # Its periods are nanoseconds.
    frequency_hz: int  # 0 if it has a fixed period.
    samples: int = 0
    lost: int | None = None  # None where Linux could not count.
    lost_at_least: int = 0
    period: int = 0  # 0 if it has a frequency.
    is_waits: bool = False  # It has a sample for each time that a thread left its CPU.
    total: Total | None = None  # None for an import, or another sampler.
    is_gpu: bool = False
    weight: float = 0  # Its samples' periods together.
    counts_more: bool = False  # A clock runs on in the modes that it does not sample.


class GpuDevice(Struct):
    uuid: str
    name: str
    multiprocessors: int
    metrics: dict[str, str]  # With their units, in the order of a reading's values.
    pids: list[int] = []  # All that were seen to compute on it, as its driver numbers them.


class GpuSummary(Struct):
    analysis: str
    interval_ns: int
    devices: list[GpuDevice]
    # By CUPTI's own count of its samples.
    taken: int = 0
    dropped: int = 0
    without_address: int = 0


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

    rows: int = 0
    events: list[EventSummary] = []
    stalls: list[str] = []  # The reasons for which a GPU's sampled warps waited.
    counters: list[CounterSummary] = []
    analysis: bytes = b""  # An Analysis message.
    context: Context | None = None
    has_switches: bool = False
    lost_switches: int = 0
    threads: list[Thread] = []  # Those with samples.
    task_count: int = 0  # All that were seen.
    lost_side_band: int | None = None
    detached: list[str] = []  # The programs that Linux would not let be sampled.
    left_running: list[str] = []  # Those with samples that outlasted a launched program.
    lost_of_unknown_event: int = 0
    throttles: int = 0
    malformed: int = 0
    cut_stacks: int = 0
    notes: list[str] = []

    gpu: GpuSummary | None = None
    has_trace: bool = False
    trace_losses: dict[str, int] = {}  # By the kinds of trace/notes.py.
    paused: list[tuple[int, int]] = []  # Samples of these times are in no table.

    exit_code: int | None = None
    signal: int | None = None
    stopped_by: str = ""
    cut_short: str = ""

    @property
    def samples(self) -> int:
        return sum(event.samples for event in self.events)
