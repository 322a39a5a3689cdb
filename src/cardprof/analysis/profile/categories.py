"""Splits time by what the code is for.

Most commands need none of the patterns, so each is compiled only when it is first used.
"""

import re
from functools import cache

from cardprof.common import vendors
from cardprof.results.spinning import MPI_LIBRARIES, OPENMP_LIBRARIES
from cardprof.symbols.model import DEVICE, DYNAMIC, Function

KERNELS, SCHEDULER, MATHS, COMPILER = "kernels", "scheduler", "maths library", "JIT compiler"
RUNTIME, APPLICATION, LINUX, SPINNING = "runtime", "application", "Linux", "spinning"
COMMUNICATION = "communication"
UNSAMPLED = "[unsampled]"  # The time of threads that left no sample, which may be of any kind.

_GPU_COMPILERS = "|".join(vendor.compiler_libraries for vendor in vendors.every())
_GPU_RUNTIMES = "|".join(
    f"{vendor.driver}|{vendor.opencl_driver}|{vendor.runtime_libraries}"
    for vendor in vendors.every()
)
# A library's name may have a version, or the hash that a Python wheel adds.
_MODULES = {
    LINUX: r"vmlinux|.*\.ko|\[linux\]|\[guest\]",
    SCHEDULER: rf"lib(tbb|tbbbind\w*|tcm|pocl-devices-(pthread|tbb|cpu))|{OPENMP_LIBRARIES}",
    MATHS: r"lib(m|mvec|svml|imf|ocl_svml\w*|sleef\w*|mkl\w*"
    r"|\w*blas\w*|lapack\w*|fftw3\w*|dnnl|amdlibm)",
    COMPILER: r"lib(LLVM\w*|clang|common_clang|opencl-clang|llvmlite"
    rf"|{_GPU_COMPILERS})",
    RUNTIME: r"lib(pocl|intelocl|OpenCL|sycl|ur_\w+|umf|tbbmalloc|hwloc"
    rf"|{_GPU_RUNTIMES}|c|pthread|dl|rt"
    r"|stdc\+\+|c\+\+|gcc_s|intlc|python3|jvm|node|cardprof_\w+)|ld|\[vdso\]|node$|python3?|_cl",
    COMMUNICATION: rf"{MPI_LIBRARIES}|lib(mpi_\w+|mpifort|mpicxx|pmix|ucs|ucc|[nr]ccl|gloo)",
}
# Runtimes link their compiler and scheduler into one library, so there the function decides.
_FUNCTIONS = {
    COMPILER: (r"(.*[ *&])?(llvm|clang|v8::internal::(compiler|maglev))::|pocl_llvm|llvm_codegen"),
    SCHEDULER: (r".*tbb::|.*TaskExecutor|pocl_pthread|pthread_scheduler|work_group_scheduler"),
}
# PyTorch links these into its own libraries, and a collective's kernels are on the device.
_COMMUNICATING = r"(\S+ )?(gloo::|c10d::ProcessGroup(Gloo|NCCL)::|nccl[A-Z])"
ELEMENTARY = (
    r"sincos|a?(?:sin|cos|tan)(?:h|pi)?|atan2|exp(?:2|10|m1)?|log(?:2|10|1p)?|pow[rn]?|rootn|cbrt"
    r"|hypot|erfc?|[lt]gamma|fmod|remainder"
)
# Intel's, and PoCL's with their helpers.
_BUILT_IN_MATHS = (
    rf"__ocl_svml_|__svml_|Sleef_|_cl_(native_|half_)?({ELEMENTARY})\b"
    r"|__pocl_(?!print|atomic)\w+\("
)


@cache
def _of_module(module: str) -> str:
    for category, names in _MODULES.items():
        if re.fullmatch(rf"({names})([-.].*)?", module):
            return category
    return APPLICATION


def is_communication(function: Function) -> bool:
    """Returns whether ranks exchange data in a function, or wait there for each other."""
    return _of_module(function.module) == COMMUNICATION or category_of(function) == COMMUNICATION


def category_of(function: Function) -> str:
    """Returns what a function is for, judged by its module and its name."""
    if function.module == UNSAMPLED:
        return UNSAMPLED
    if function.is_spinning:
        return SPINNING
    if re.match(_COMMUNICATING, function.name):
        return COMMUNICATION
    if function.module == DEVICE:
        return KERNELS if function.is_kernel else RUNTIME
    if function.module == DYNAMIC:
        if re.match(_BUILT_IN_MATHS, function.name):
            return MATHS
        return KERNELS if function.is_kernel else APPLICATION
    if (category := _of_module(function.module)) != RUNTIME:
        return category
    return next((name for name, p in _FUNCTIONS.items() if re.match(p, function.name)), RUNTIME)
