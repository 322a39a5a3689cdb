"""NVIDIA's driver and CUPTI, through ctypes. Only the helper imports this."""

import ctypes
import os
from collections.abc import Mapping
from contextlib import suppress
from ctypes import POINTER, byref, c_char_p, c_int, c_size_t, c_uint8, c_uint32, c_uint64, c_void_p
from functools import cache
from typing import Any

from cardprof.agent.gpu.nvidia import library
from cardprof.common.errors import CardprofError
from cardprof.common.nvidia import cupti
from cardprof.proto.raw_pb2 import GpuSampling

_VERSIONS = range(24, 140000)  # As in shims/cuda/cupti_abi.h.
_NO_DEVICE = 100
_CLOCK_RATE, _MULTIPROCESSOR_COUNT = 13, 16
_LIMITS = {
    "threads": 39,
    "shared_bytes": 81,
    "registers": 82,
    "blocks": 106,
    "reserved_shared_bytes": 111,
}

_TEXTS = POINTER(c_char_p)
_HOST, _SAMPLER = {"pHostObject": c_void_p}, {"pPmSamplingObject": c_void_p}
_IMAGE = {"pCounterDataImage": c_void_p, "counterDataImageSize": c_size_t}
_CONFIG = {"configImageSize": c_size_t, "pConfigImage": c_void_p}
_METRICS = {"ppMetricNames": _TEXTS, "numMetrics": c_size_t}
# Each function takes one struct: its size, a null pointer, and these. A test compares them with
# NVIDIA's headers.
PARAMETERS: dict[str, dict[str, Any]] = {
    "ProfilerInitialize": {},
    "DeviceGetChipName": {"deviceIndex": c_size_t, "pChipName": c_char_p},
    "ProfilerHostInitialize": {"profilerType": c_int, "pChipName": c_char_p}
    | {"pCounterAvailabilityImage": c_void_p, **_HOST},
    "ProfilerHostDeinitialize": _HOST,
    "ProfilerHostGetBaseMetrics": {**_HOST, "metricType": c_int, **_METRICS},
    "ProfilerHostGetMetricProperties": {**_HOST, "pMetricName": c_char_p}
    | {"pDescription": c_char_p, "pHwUnit": c_char_p, "pDimUnit": c_char_p, "metricType": c_int},
    "ProfilerHostConfigAddMetrics": _HOST | _METRICS,
    "ProfilerHostGetConfigImageSize": {**_HOST, "configImageSize": c_size_t},
    "ProfilerHostGetConfigImage": _HOST | _CONFIG,
    "ProfilerHostGetNumOfPasses": {**_CONFIG, "numOfPasses": c_size_t},
    "ProfilerHostEvaluateToGpuValues": {**_HOST, **_IMAGE, "rangeIndex": c_size_t, **_METRICS}
    | {"pMetricValues": c_void_p},
    "PmSamplingGetCounterAvailability": {"deviceIndex": c_size_t}
    | {"counterAvailabilityImageSize": c_size_t, "pCounterAvailabilityImage": c_void_p},
    "PmSamplingEnable": {"deviceIndex": c_size_t, **_SAMPLER},
    "PmSamplingSetConfig": {**_SAMPLER, "configSize": c_size_t, "pConfig": c_void_p}
    | {"hardwareBufferSize": c_size_t, "samplingInterval": c_uint64, "triggerMode": c_int}
    | {"hwBufferAppendMode": c_int},
    "PmSamplingGetCounterDataSize": {**_SAMPLER, "pMetricNames": _TEXTS, "numMetrics": c_size_t}
    | {"maxSamples": c_uint32, "counterDataSize": c_size_t},
    "PmSamplingCounterDataImageInitialize": _SAMPLER
    | {"counterDataSize": c_size_t, "pCounterData": c_void_p},
    "PmSamplingStart": _SAMPLER,
    "PmSamplingStop": _SAMPLER,
    "PmSamplingDisable": _SAMPLER,
    "PmSamplingDecodeData": {**_SAMPLER, **_IMAGE, "decodeStopReason": c_int, "overflow": c_uint8},
    "PmSamplingGetCounterDataInfo": {**_IMAGE, "numTotalSamples": c_size_t}
    | {"numPopulatedSamples": c_size_t, "numCompletedSamples": c_size_t},
    "PmSamplingCounterDataGetSampleInfo": {**_SAMPLER, **_IMAGE, "sampleIndex": c_size_t}
    | {"startTimestamp": c_uint64, "endTimestamp": c_uint64},
}


class CuptiError(CardprofError):
    def __init__(self, status: int) -> None:
        super().__init__(cupti.problem(status))
        self.status = status


@cache
def layout(function: str) -> tuple[type[ctypes.Structure], int]:
    """Returns the function's struct, and its size without the padding at its end."""
    fields = [("structSize", c_size_t), ("pPriv", c_void_p), *PARAMETERS[function].items()]
    kind = type(function, (ctypes.Structure,), {"_fields_": fields})
    last = getattr(kind, fields[-1][0])
    return kind, last.offset + last.size


def texts(names: list[str]) -> Any:
    """Returns the names as a C array of strings."""
    return (c_char_p * len(names))(*(name.encode() for name in names))


def _open(environment: Mapping[bytes, bytes], driver: int) -> ctypes.CDLL:
    """Loads the CUPTI that the user named, or else the first that is no newer than the driver."""
    if named := environment.get(cupti.LIBRARY_VARIABLE.encode()):
        try:
            return ctypes.CDLL(os.fsdecode(named))
        except OSError as error:
            raise CardprofError(cupti.missing(str(error), driver)) from None
    found = [*filter(None, environment.get(cupti.FOUND_VARIABLE.encode(), b"").split(b":"))]
    for path in (*found, *library.NAMES):
        if int(path.rpartition(b".")[2]) <= driver // 1000:
            with suppress(OSError):
                return ctypes.CDLL(os.fsdecode(path))
    raise CardprofError(cupti.missing(driver=driver))


class Cupti:
    """The loaded library. `driver` is what `driver_version` returns."""

    def __init__(self, environment: Mapping[bytes, bytes], driver: int) -> None:
        self._library, version = _open(environment, driver), c_uint32()
        get_version = getattr(self._library, "cuptiGetVersion", None)
        if get_version and (status := get_version(byref(version))):
            raise CuptiError(status)
        is_whole = all(hasattr(self._library, f"cupti{name}") for name in PARAMETERS)
        if version.value not in _VERSIONS or not is_whole:
            raise CardprofError(cupti.unsupported(version.value))
        if version.value // 10000 > driver // 1000:  # From CUDA 13 on, it begins with CUDA's.
            raise CardprofError(cupti.too_new(driver))

    def __call__(self, function: str, *arguments: Any) -> Any:
        """Calls a function with the first fields of its struct, and returns the struct."""
        kind, size = layout(function)
        parameters = kind(size, None, *arguments)
        if status := getattr(self._library, f"cupti{function}")(byref(parameters)):
            raise CuptiError(status)
        return parameters


def devices() -> list[GpuSampling.Device]:
    """Returns the GPUs that CUDA_VISIBLE_DEVICES leaves, in CUDA's order."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        raise CardprofError(
            "there is no NVIDIA driver (libcuda.so.1) here; record on a machine with an NVIDIA "
            "GPU, or give this container the GPU"
        ) from None
    count = c_int()
    if status := driver.cuInit(0) or driver.cuDeviceGetCount(byref(count)):
        cause = "finds no GPU" if status == _NO_DEVICE else f"failed to start, with error {status}"
        raise CardprofError(
            f"NVIDIA's driver {cause}; check `nvidia-smi`, CUDA_VISIBLE_DEVICES, and that this "
            "user may open /dev/nvidia*"
        )
    found = []
    for number in range(count.value):
        name, uuid = ctypes.create_string_buffer(256), ctypes.create_string_buffer(16)
        clock, multiprocessors = c_int(), c_int()
        driver.cuDeviceGetName(name, len(name), number)
        driver.cuDeviceGetUuid(uuid, number)
        driver.cuDeviceGetAttribute(byref(clock), _CLOCK_RATE, number)
        driver.cuDeviceGetAttribute(byref(multiprocessors), _MULTIPROCESSOR_COUNT, number)
        device = GpuSampling.Device(uuid=uuid.raw.hex(), name=name.value.decode(errors="replace"))
        device.clock_khz, device.multiprocessors = clock.value, multiprocessors.value
        for limit, attribute in _LIMITS.items():
            driver.cuDeviceGetAttribute(byref(value := c_int()), attribute, number)
            device.limits[limit] = value.value
        found.append(device)
    return found


def driver_version() -> int:
    """Returns the driver's version of CUDA, such as 12080 for 12.8. Call `devices` first."""
    ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(byref(version := c_int()))
    return version.value


def wake(number: int) -> None:
    """Makes a context on the device, and releases it.

    After any kernel's fault, half of the SMs count nothing until a context has been made.
    """
    driver, context = ctypes.CDLL("libcuda.so.1"), c_void_p()
    if not driver.cuDevicePrimaryCtxRetain(byref(context), number):
        driver.cuDevicePrimaryCtxRelease_v2(number)
