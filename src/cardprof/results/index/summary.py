"""What an index knows of one card's recording, apart from the samples themselves."""

from typing import Literal

from msgspec import Struct

INDEX_VERSION = 17
UNSAMPLED = "[unsampled]"  # The frame of the rows that unsampled.py adds.


class Thread(Struct, array_like=True):
    """One thread of one process image. An exec starts a new one."""

    pid: int
    tid: int
    process: str
    name: str
    labels: dict[str, str] = {}  # Its process's, by the keys of common/labels.py.


class Total(Struct):
    """What an event's counter said at the end."""

    value: float  # Scaled to the whole time, in the event's unit.
    measured_share: float  # Below 1 if it took turns with others.


class CounterSummary(Struct):
    """An event that was counted, and took no samples."""

    name: str
    unit: str
    scale: float
    total: Total | None = None


class Context(Struct):
    """The card, and what else it did during the session. raw.proto explains the fields."""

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
    """An event that was sampled."""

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
    counts_more: bool = False  # Its total includes time in a mode (user or Linux) not sampled.
    is_only_linux: bool = False
    is_cycles: bool = False
    unsampled: int = 0  # How many of `samples` are rows of UNSAMPLED, which have this location:
    unsampled_location: int | None = None
    cut_stacks: int = 0


class DerivedEvent(Struct):
    """An event whose rows are stretches of time, worked out from other data."""

    name: str
    noun: str  # What one row is, such as "command". Its plural ends in s.
    threads: list[Thread]
    # Whether the rows' times are measured, and not estimated from samples.
    is_exact: bool = False
    notes: list[str] = []  # For every table of this event.
    is_summed: bool = False  # Each row stands for several, and so is no one stretch of time.


class GpuDevice(Struct):
    """A GPU that was sampled, or whose counters were read."""

    uuid: str
    name: str
    multiprocessors: int
    metrics: dict[str, str]  # With their units, in the order of a reading's values.
    pids: list[int] = []  # All that were seen to compute on it, as its driver numbers them.
    limits: dict[str, int] = {}  # As GpuSampling.Device has them.


class GpuSummary(Struct):
    """How the card's GPUs were measured."""

    analysis: str
    interval_ns: int
    devices: list[GpuDevice]
    vendor: str = ""
    # The samples, as the vendor's library counted them.
    taken: int = 0
    dropped: int = 0
    without_address: int = 0
    # For gpu-kernels: the metrics that -e named, and the launches that it takes to read all.
    asked: list[str] = []
    set_count: int = 0


class Survivor(Struct):
    """A descendant of a launched program that was still running when the program had ended."""

    pid: int
    name: str
    # "killed" means with the program's process group. Older agents did not record which it was.
    fate: Literal["left running", "killed", "unknown"]
    is_presumed: bool = False  # Linux hid its ancestry. Its name, user and start time fit.


class Windows(Struct):
    """For the result of a query: what the card's windows cover. raw.proto explains the fields."""

    recorded_ms: int
    missing_ms: int
    ends_early: bool
    is_part: bool
    failure: str
    lost_commands: int | None


class Summary(Struct):
    """The content of an index's summary.json. Its times are in nanoseconds."""

    version: int = INDEX_VERSION
    stamp: str = ""  # Differs for every build of the index. Names belong to one build.
    raw_bytes: int = 0  # The size of the raw file that it was built from.
    saved_files: bool = False  # Whether any dump, map or object from a search directory went in.
    unwound: dict[int, int] = {}  # By module number: how many unwind tables were found.

    recorder: str = ""
    architecture: str = ""
    linux_release: str = ""
    hostname: str = ""
    cpus: int = 0
    target: str = ""
    command: list[str] = []
    variables: list[str] = []
    jit_lines: bool = False  # Whether `record --jit-lines` was given.
    call_graph: str = "none"
    start_ns: int = 0  # On the card's clock. The time column counts from here.
    duration_ns: int = 0
    wall_offset_ns: int = 0  # From the card's clock to its time of day. 0 if unknown.
    wall_error_ns: int | None = None  # These two are as in raw.proto's Clocks.
    boot: str = ""

    rows: int = 0
    events: list[EventSummary] = []
    derived: list[DerivedEvent] = []  # Their rows are stored apart from the samples.
    stalls: list[str] = []  # The reasons for which a GPU's sampled warps waited.
    counters: list[CounterSummary] = []
    analysis: bytes = b""  # An Analysis message.
    context: Context | None = None
    samples_cpus: bool = False  # Whether young threads were sampled through whole CPUs.
    user_ns: int = 0  # These two are as in raw.proto's Counts.
    system_ns: int = 0
    has_switches: bool = False
    lost_switches: int = 0
    threads: list[Thread] = []  # The threads that have samples.
    labels: dict[str, list[str]] = {}  # By key: all the values that processes have.
    rank_ends_ns: dict[str, int] = {}  # By rank: when the process that was given it ended.
    task_count: int = 0  # How many threads were seen, with or without samples.
    lost_side_band: int | None = None  # Mapping and task records. None if unknown.
    detached: list[str] = []  # The programs that Linux would not let be sampled.
    survivors: list[Survivor] = []
    lost_of_unknown_event: int = 0
    throttles: int = 0  # How often Linux throttled the sampling.
    malformed: int = 0  # Records that could not be read.
    cut_stacks: int = 0
    notes: list[str] = []  # These go with every table.
    call_notes: list[str] = []  # On the program's calls and builds that failed.

    gpu: GpuSummary | None = None
    has_trace: bool = False
    trace_failure: str = ""  # Why the index was built without the trace.
    trace_losses: dict[str, int] = {}  # By the kinds of trace/notes.py.
    timeless_devices: list[str] = []  # Their runtimes give no true times, so no commands are kept.
    paused: list[tuple[int, int]] = []  # Samples of these times are in no table.
    off: list[tuple[int, int]] = []  # The parts of those in which nothing at all was recorded.
    measuring_ns: int = 0  # The part of `paused` in which gpu-kernels measured launches.
    skipped_ns: int = 0  # From the session's start to the result's, if the user asked for that.
    capture_range: str = ""

    exit_code: int | None = None
    signal: int | None = None
    stopped_by: str = ""  # What ended the session, if the program did not.
    cut_short: str = ""  # Why the data ends early, if it does.
    windows: Windows | None = None

    @property
    def samples(self) -> int:
        return sum(event.samples for event in self.events)
