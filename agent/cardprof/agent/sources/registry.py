"""The list of sources. They are made and started in this order, and stopped in reverse."""

from cardprof.agent.sources.announcements import Announcements
from cardprof.agent.sources.counter_readings import CounterReadings
from cardprof.agent.sources.gpu_sampling import GpuSampling
from cardprof.agent.sources.gpu_sharing import GpuSharing
from cardprof.agent.sources.linux_image import LinuxImage
from cardprof.agent.sources.python_frames import PythonFrames
from cardprof.agent.sources.python_perf import PythonPerf
from cardprof.agent.sources.ranks import Ranks
from cardprof.agent.sources.samples import Samples
from cardprof.agent.sources.source import Source
from cardprof.agent.sources.trace_logs import TraceLogs
from cardprof.agent.sources.waits import Waits

SOURCES: tuple[type[Source], ...] = (
    LinuxImage,
    CounterReadings,
    Samples,
    PythonFrames,
    PythonPerf,
    TraceLogs,
    Waits,
    Announcements,
    GpuSampling,
    GpuSharing,
    Ranks,
)
