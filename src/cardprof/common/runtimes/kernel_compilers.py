"""The runtimes that compile kernels.

PoCL needs no variable: its kernels are ordinary libraries, and the OpenCL shim asks for lines.
"""

from cardprof.common.runtimes.runtime import Runtime

_GIVES_LINES = "gives its kernels source lines"

# Without any variable, these two list their code through GDB's JIT interface, with names only.
INTEL_OPENCL = Runtime(
    "Intel's OpenCL runtime",
    r"libintelocl\.so.*",
    {"CL_CONFIG_USE_VTUNE": "True"},
    "that changes their code: long kernels run up to 10% slower, and tiny ones up to 3 times. "
    "Record without --jit-lines for their true times",
    changes_code=True,
    uses_collector=True,
    purpose=_GIVES_LINES,
)
NUMBA = Runtime(
    "numba",
    r"libllvmlite\.so",
    {"NUMBA_ENABLE_PROFILING": "1"},
    "that can change which functions are inlined. Record without --jit-lines for their true times",
    changes_code=True,
    uses_collector=True,
    purpose=_GIVES_LINES,
)

ONEDNN = Runtime(
    "oneDNN", r"lib(dnnl|torch_cpu)\.so.*", {"ONEDNN_JIT_PROFILE": "1"}, uses_collector=True
)

RUNTIMES = (INTEL_OPENCL, NUMBA, ONEDNN)
