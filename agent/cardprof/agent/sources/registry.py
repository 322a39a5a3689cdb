"""The list of sources. They are made and started in this order, and stopped in reverse."""

from cardprof.agent.sources.announcements import Announcements
from cardprof.agent.sources.capture import Capture
from cardprof.agent.sources.containers import Containers
from cardprof.agent.sources.counter_readings import CounterReadings
from cardprof.agent.sources.gpu_sampling import GpuSampling
from cardprof.agent.sources.gpu_sharing import GpuSharing
from cardprof.agent.sources.linux_image import LinuxImage
from cardprof.agent.sources.python_frames import PythonFrames
from cardprof.agent.sources.python_perf import PythonPerf
from cardprof.agent.sources.ranks import Ranks
from cardprof.agent.sources.samples import Samples
from cardprof.agent.sources.saved_launch import SavedLaunch
from cardprof.agent.sources.source import Source
from cardprof.agent.sources.stack_holes import StackHoles
from cardprof.agent.sources.trace_logs import TraceLogs
from cardprof.agent.sources.waits import Waits

SOURCES: tuple[type[Source], ...] = (
    LinuxImage,
    CounterReadings,
    Samples,
    StackHoles,
    PythonFrames,
    PythonPerf,
    Capture,  # Before the logs, so that it reads an ended process's wishes before they are closed.
    TraceLogs,
    Waits,
    Announcements,
    GpuSampling,
    GpuSharing,
    Ranks,
    Containers,
    SavedLaunch,
)
