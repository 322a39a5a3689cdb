"""What both ends know of CUPTI, the library through which NVIDIA's GPUs are traced and sampled."""

import re

SHIM = "libcardprof_cuda.so"
INJECTION_VARIABLE, NVTX_VARIABLE = "CUDA_INJECTION64_PATH", "NVTX_INJECTION64_PATH"
LIBRARY_VARIABLE = "CARDPROF_CUPTI"
FOUND_VARIABLE = "CARDPROF_CUPTI_FOUND"  # The files that the agent found, separated by colons.
PERIOD_VARIABLE = "CARDPROF_GPU_PERIOD"  # The logarithm of the cycles between two samples.
# For gpu-kernels: metrics with commas between them and semicolons between their sets, a regular
# expression for the kernels, and a number.
SETS_VARIABLE, KERNELS_VARIABLE = "CARDPROF_GPU_SETS", "CARDPROF_GPU_KERNELS"
LAUNCHES_VARIABLE = "CARDPROF_GPU_LAUNCHES"

# The default metrics. Each is a count that can be added up over time, so that any ratio of two is
# right for any set of readings. A `peak` is what the count would have been at full speed.
ACTIVE_CYCLES, CYCLES = "sm__cycles_active.sum", "sm__cycles_elapsed.sum"
WARPS, PEAK_WARPS = "sm__warps_active.sum", "sm__warps_active.sum.peak_sustained_active"
CONFLICTS = "l1tex__data_bank_conflicts_pipe_lsu_mem_shared.sum"
WAVEFRONTS = "l1tex__data_pipe_lsu_wavefronts_mem_shared.sum"
TENSOR_CYCLES = "sm__pipe_tensor_cycles_active_realtime.sum"
PATHS = {
    "dram_read": "dram__bytes_read.sum",
    "dram_write": "dram__bytes_write.sum",
    "pcie_read": "pcie__read_bytes.sum",
    "pcie_write": "pcie__write_bytes.sum",
    "l2": "lts__t_bytes.sum",
}
PEAK = ".peak_sustained_elapsed"
ALWAYS = (ACTIVE_CYCLES, CYCLES)  # They show work on the device that no traced kernel explains.
# By what they measure: the metrics that are of use only together.
DEFAULT_GROUPS = {
    "occupancy": (WARPS, PEAK_WARPS),
    "bank conflicts": (CONFLICTS, WAVEFRONTS),
    **{path: (metric, metric + PEAK) for path, metric in PATHS.items()},
    "the tensor cores' use": (TENSOR_CYCLES, TENSOR_CYCLES + PEAK),
}
# The names above are Hopper's. These count the same on other chips.
_OTHER_COUNTERS = {
    "dram__bytes_read": ("dram__bytes_op_read",),
    "dram__bytes_write": ("dram__bytes_op_write",),
}


def spellings(metric: str) -> list[str]:
    """Returns the names that a metric has on any chip, beginning with the given one."""
    counter, dot, rest = metric.partition(".")
    return [metric, *(other + dot + rest for other in _OTHER_COUNTERS.get(counter, ()))]


DEFAULT_METRICS = frozenset(
    name
    for group in (ALWAYS, *DEFAULT_GROUPS.values())
    for metric in group
    for name in spellings(metric)
)

_IN_USE = (
    "the GPU's sampling hardware is in use, or its driver refused it; end any other profiler on "
    "that GPU (another session, Nsight, or DCGM through `dcgmi profile --pause`)"
)
_WHOLE_GPU = "use a whole GPU that is not virtualised"
_PROBLEMS = {
    9: _IN_USE,
    14: "CUPTI does not fit this GPU or driver; install the CUPTI of the CUDA version that "
    "`nvidia-smi` shows",
    15: "CUPTI could not start, most often because it is newer than the driver; install the CUPTI "
    "of the CUDA version that `nvidia-smi` shows",
    26: _IN_USE,
    27: "this GPU or driver does not support it; use an Ampere or later GPU, with CUDA 12.6 or "
    "later",
    33: f"a virtual GPU does not allow it; {_WHOLE_GPU}",
    35: "the GPU's counters are closed to this user; run as root, or have the nvidia module loaded "
    "with NVreg_RestrictProfilingToAdminUsers=0",
    39: "another CUPTI client, such as torch's profiler or Nsight, already has the process; run "
    "the program without it",
    40: "the hypervisor keeps the GPU's counters closed; enable profiling for this virtual GPU",
    41: "confidential computing does not allow it; switch the GPU to its devtools mode",
    43: f"a MIG instance does not allow it; {_WHOLE_GPU}",
    45: "WSL does not allow it; use Linux itself",
    999: _IN_USE,
}
_METRIC = re.compile(r"(\w+\.)*[a-z0-9]+__[\w.]+", re.ASCII | re.IGNORECASE)


def is_metric(event: str) -> bool:
    """Returns whether this is a GPU's metric, which is spelt unit__counter. No perf event is."""
    return bool(_METRIC.fullmatch(event.strip()))


def problem(status: int) -> str:
    """Returns the cause of one of CUPTI's errors, a semicolon, and the fix."""
    return _PROBLEMS.get(status) or (
        f"CUPTI failed with error {status}; check that it is of the CUDA version that `nvidia-smi` "
        "shows"
    )


def missing(why: str = "", driver: int = 0) -> str:
    """`driver` is the driver's version of CUDA, such as 12080 for 12.8, or 0 if it is unknown."""
    if why:
        return f"CUPTI did not load ({why}); {_install(driver)}"
    wanted = f" for this driver's CUDA {_cuda_version(driver)}" if driver else ""
    return f"no CUPTI was found{wanted}; {_install(driver)}"


def too_new(driver: int) -> str:
    return f"CUPTI is newer than this driver's CUDA {_cuda_version(driver)}; {_install(driver)}"


def unsupported(version: int) -> str:
    return (
        f"CUPTI's version ({version or 'unknown'}) is not supported, only that of CUDA 12.6 to 13; "
        f"{_install(0)}"
    )


def _cuda_version(driver: int) -> str:
    return f"{driver // 1000}.{driver % 1000 // 10}"


def _install(driver: int) -> str:
    package = "nvidia-cuda-cupti-cu12" if driver // 1000 == 12 else "nvidia-cuda-cupti"
    return (
        f"run `pip install {package}` beside cardprof or the program, or name libcupti.so in "
        f"{LIBRARY_VARIABLE}"
    )
