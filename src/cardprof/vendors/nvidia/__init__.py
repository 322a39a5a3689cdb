"""What the host knows of NVIDIA's GPUs.

*CUDA* is their API, and *CUPTI* the library that traces and samples it. An *SM* is one of a GPU's
multiprocessors, and a *warp* is 32 threads that run together. A *cubin* is an ELF file of machine
code, and *SASS* is that code's assembly language.
"""

from cardprof.common.vendors import Vendor
from cardprof.vendors.nvidia.errors import error_name
from cardprof.vendors.nvidia.metrics import METRICS

VENDOR = Vendor(
    name="nvidia",
    api="cuda",
    api_title="CUDA",
    error_name=error_name,
    metrics=METRICS,
    driver="cuda",
    opencl_driver="nvidia-opencl",
    runtime_libraries="cudart",
    compiler_libraries="nvrtc|nvidia-ptxjitcompiler|nvidia-nvvm",
    linked_functions=r"(\w+ )?(__(wrapper__)?device_stub_|__cuda|libcudart_static_"
    r"|cuda(Launch|Mem|Graph|Malloc|Free|Host|Stream|Event|Device|Thread))",
    serialising_setting="CUDA_LAUNCH_BLOCKING=1",
    device_variable="CUDA_VISIBLE_DEVICES",
    launch_bound_remedy="Try CUDA graphs, which replay many launches with one call; under PyTorch, "
    'use torch.compile(mode="reduce-overhead") or torch.cuda.graph.',
)
