"""The names of CUDA's error codes."""

# The shim writes a call's status as minus the sum of this and its error, apart from OpenCL's.
_FIRST_STATUS = 0x100000

# CUDA's runtime and its driver give these the same numbers. A fault ends its context.
_FAULTS = {
    700: "ILLEGAL_ADDRESS",
    702: "LAUNCH_TIMEOUT",
    710: "ASSERT",
    714: "HARDWARE_STACK_ERROR",
    715: "ILLEGAL_INSTRUCTION",
    716: "MISALIGNED_ADDRESS",
    717: "INVALID_ADDRESS_SPACE",
    718: "INVALID_PC",
    719: "LAUNCH_FAILED",
}
NAMES = _FAULTS | {
    1: "INVALID_VALUE",
    2: "OUT_OF_MEMORY",
    3: "NOT_INITIALIZED",
    4: "DEINITIALIZED",
    100: "NO_DEVICE",
    101: "INVALID_DEVICE",
    200: "INVALID_IMAGE",
    201: "INVALID_CONTEXT",
    209: "NO_BINARY_FOR_GPU",
    218: "INVALID_PTX",
    222: "UNSUPPORTED_PTX_VERSION",
    400: "INVALID_HANDLE",
    500: "NOT_FOUND",
    701: "LAUNCH_OUT_OF_RESOURCES",
    704: "PEER_ACCESS_ALREADY_ENABLED",
    709: "CONTEXT_IS_DESTROYED",
    800: "NOT_PERMITTED",
    801: "NOT_SUPPORTED",
    900: "STREAM_CAPTURE_UNSUPPORTED",
    901: "STREAM_CAPTURE_INVALIDATED",
    999: "UNKNOWN",
}


def is_fault(status: int) -> bool:
    return -status - _FIRST_STATUS in _FAULTS


def error_name(status: int) -> str | None:
    """Returns the name for a call's status, or None if the call was not CUDA's."""
    if not 0 < (code := -status - _FIRST_STATUS) < _FIRST_STATUS:
        return None
    return f"CUDA_ERROR_{NAMES[code]}" if code in NAMES else f"CUDA error {code}"
