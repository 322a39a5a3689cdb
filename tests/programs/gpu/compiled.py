"""Runs a kernel that NVRTC compiles, through CuPy."""

import cupy

SOURCE = """
extern "C" __global__ void from_nvrtc(float *out) {
    float x = threadIdx.x;
    for (int i = 0; i < 5000000; i++) x = x * 1.0001f + 1;
    out[threadIdx.x] = x;
}
"""
cupy.RawKernel(SOURCE, "from_nvrtc")((132,), (32,), (cupy.empty(32, cupy.float32),))
cupy.cuda.Device().synchronize()
