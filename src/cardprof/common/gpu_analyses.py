"""The kinds of GPU sampling, by the names that users type."""

from cardprof.proto.raw_pb2 import GpuSampling

KERNELS = "gpu-kernels"
GPU_ANALYSES = {
    "gpu-hotspots": GpuSampling.HOTSPOTS,
    "gpu-counters": GpuSampling.COUNTERS,
    KERNELS: GpuSampling.KERNELS,
}
MAX_METRICS = 64  # That one session may ask for.
