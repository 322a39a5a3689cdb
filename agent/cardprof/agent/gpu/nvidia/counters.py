"""Reads one device's counters at intervals, with CUPTI's PM sampling."""

import ctypes
import struct
import time

from cardprof.agent.gpu.nvidia.bindings import Cupti, texts
from cardprof.agent.gpu.nvidia.metrics import Chip
from cardprof.common import sample_clock

# Each decoded reading takes tens of kilobytes. Those that find no room are lost, as a gap in time.
_MAX_READINGS = 1024
_HARDWARE_BUFFER_BYTES = 256 << 20
_BY_TIME = 1


def chip_of(call: Cupti, device: int) -> Chip:
    """Returns the device's chip. Raises if its counters are in use, or closed to this user."""
    size = call("PmSamplingGetCounterAvailability", device).counterAvailabilityImageSize
    availability = ctypes.create_string_buffer(size)
    call("PmSamplingGetCounterAvailability", device, size, ctypes.addressof(availability))
    return Chip(call, call("DeviceGetChipName", device).pChipName, availability)


class Counters:
    """Samples the named metrics on one device, from when it is made until `stop`."""

    def __init__(
        self, call: Cupti, device: int, chip: Chip, names: list[str], interval_ns: int
    ) -> None:
        self._call, self._chip = call, chip
        self._metrics = texts(names), len(names)
        self._values = (ctypes.c_double * len(names))()
        self._layout = struct.Struct(f"<2q{len(names)}f")
        self._done = 1  # The very first reading has no true start.
        self._sampler = call("PmSamplingEnable", device).pPmSamplingObject
        self._configuration = chip.configuration(names)[0]
        settings = len(self._configuration), ctypes.addressof(self._configuration)
        call(
            "PmSamplingSetConfig",
            self._sampler,
            *settings,
            _HARDWARE_BUFFER_BYTES,
            interval_ns,
            _BY_TIME,
        )
        size = call(
            "PmSamplingGetCounterDataSize", self._sampler, *self._metrics, _MAX_READINGS
        ).counterDataSize
        self._buffer = ctypes.create_string_buffer(size)
        self._image = ctypes.addressof(self._buffer), size
        self._empty()
        call("PmSamplingStart", self._sampler)

    def _empty(self) -> None:
        self._call("PmSamplingCounterDataImageInitialize", self._sampler, *self._image[::-1])

    def read(self) -> bytes:
        """Returns the new readings, as GpuReadings.data."""
        self._call("PmSamplingDecodeData", self._sampler, *self._image)
        count = self._call("PmSamplingGetCounterDataInfo", *self._image).numCompletedSamples
        offset_ns = sample_clock.now_ns() - time.time_ns()  # CUPTI's times are the wall clock's.
        data = b"".join(self._reading(n, offset_ns) for n in range(self._done, count))
        self._done = max(count, self._done)
        if count >= _MAX_READINGS // 4:
            self._empty()
            self._done = 0
        return data

    def _reading(self, number: int, offset_ns: int) -> bytes:
        call, values = self._call, ctypes.addressof(self._values)
        span = call("PmSamplingCounterDataGetSampleInfo", self._sampler, *self._image, number)
        where = self._chip.host, *self._image, number
        call("ProfilerHostEvaluateToGpuValues", *where, *self._metrics, values)
        times = span.startTimestamp + offset_ns, span.endTimestamp + offset_ns
        return self._layout.pack(*times, *self._values)

    def stop(self) -> None:
        self._call("PmSamplingStop", self._sampler)

    def close(self) -> None:
        self._call("PmSamplingDisable", self._sampler)
