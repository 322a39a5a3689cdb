"""The runtimes that compile kernels."""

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

# With -g alone, PoCL 3 links OpenCL's built-in functions with invalid debug information. When it
# reads such a program from its cache, LLVM complains on standard error and drops every line.
# The built-in functions are all declared `overloadable`, and the macro leaves them undescribed.
POCL = Runtime(
    "PoCL",
    r"libpocl[-.].*",
    {"POCL_EXTRA_BUILD_FLAGS": "-g -Doverloadable=overloadable,nodebug"},
    is_option_list=True,
    purpose=_GIVES_LINES,
)
ONEDNN = Runtime(
    "oneDNN", r"lib(dnnl|torch_cpu)\.so.*", {"ONEDNN_JIT_PROFILE": "1"}, uses_collector=True
)

RUNTIMES = (INTEL_OPENCL, POCL, NUMBA, ONEDNN)
