"""Traces and samples NVIDIA's GPUs. `vendor` is the way in.

*CUPTI* is NVIDIA's library for profilers, and *NVML* its library for managing GPUs. The *helper* is
the only process that loads them: `helper` runs in it, and `connection` is the agent's end. A *pass*
is one run of a kernel, in which the hardware can read only some of its metrics together.
"""
