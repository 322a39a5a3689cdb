"""The runtimes that compile kernels."""

from cardprof.common.runtimes.runtime import Runtime

RUNTIMES = (
    Runtime(
        "Intel's OpenCL runtime",
        r"libintelocl\.so.*",
        {"CL_CONFIG_USE_VTUNE": "True"},
        "it changes the generated code: long kernels run up to 10% slower, tiny ones 2-3 times",
        uses_collector=True,
    ),
    Runtime(
        "PoCL",
        r"libpocl[-.].*",
        {"POCL_EXTRA_BUILD_FLAGS": "-g"},
        "their code stays the same, but LLVM may print harmless complaints about `!dbg`",
        is_option_list=True,
        purpose="gives its kernels lines",
    ),
    Runtime(
        "numba",
        r"libllvmlite\.so",
        {"NUMBA_ENABLE_PROFILING": "1"},
        "it compiles with debug information, which can change inlining",
        uses_collector=True,
    ),
    Runtime(
        "oneDNN", r"lib(dnnl|torch_cpu)\.so.*", {"ONEDNN_JIT_PROFILE": "1"}, uses_collector=True
    ),
)
