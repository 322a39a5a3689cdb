"""The kinds of GPU sampling, by the names that users type.

Apart from `cupti`, whose readers would otherwise wait for protobuf to load.
"""

from cardprof.proto.raw_pb2 import GpuSampling

GPU_ANALYSES = {"gpu-hotspots": GpuSampling.HOTSPOTS, "gpu-counters": GpuSampling.COUNTERS}
