"""Launches a kernel four times through the driver alone, and exits as its capture range ends."""

import ctypes
from ctypes import byref, c_void_p

import cardprof

PTX = b".version 7.0\n.target sm_50\n.address_size 64\n.visible .entry brief() { ret; }"
driver = ctypes.CDLL("libcuda.so.1")
context, module, kernel = c_void_p(), c_void_p(), c_void_p()
assert not (driver.cuInit(0) or driver.cuDevicePrimaryCtxRetain(byref(context), 0))
assert not (driver.cuCtxSetCurrent(context) or driver.cuModuleLoadData(byref(module), PTX))
assert not driver.cuModuleGetFunction(byref(kernel), module, b"brief")
with cardprof.capture("brief"):
    for _ in range(4):
        assert not driver.cuLaunchKernel(kernel, 1, 1, 1, 32, 1, 1, 0, None, None, None)
