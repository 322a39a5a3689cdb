"""The metrics that gpu-kernels reads by default, beside those that it shares with `cupti`."""

from cardprof.common.nvidia import cupti

DURATION = "gpu__time_duration.sum"  # In nanoseconds.
L2_HITS, L2_MISSES = "lts__t_sectors_lookup_hit.sum", "lts__t_sectors_lookup_miss.sum"
INSTRUCTIONS = "sm__inst_executed.sum"  # Of whole warps.
# A *request* is one warp's access to memory, and a *sector* is 32 aligned bytes that it touches.
SECTORS, REQUESTS, LOCAL_SECTORS = (
    tuple(f"l1tex__t_{what}_pipe_lsu_mem_{space}_op_{way}.sum" for way in ("ld", "st"))
    for what, space in (("sectors", "global"), ("requests", "global"), ("sectors", "local"))
)
# The work of each unit that can be a kernel's bottleneck, apart from the paths to memory.
UNITS = {
    "tensor": "sm__pipe_tensor_cycles_active.sum",
    "fma": "sm__pipe_fma_cycles_active.sum",
    "alu": "sm__pipe_alu_cycles_active.sum",
    "fp64": "sm__pipe_fp64_cycles_active.sum",
    "special": "sm__inst_executed_pipe_xu.sum",
    "issue": INSTRUCTIONS,
    "l1": "l1tex__data_pipe_lsu_wavefronts.sum",
}
# By what they measure: the metrics that are read on one launch, since a figure is their ratio.
# The two halves of some ratios do not fit together, so those come from two launches.
GROUPS: dict[str, tuple[str, ...]] = {
    # These fit beside the fewest others, so taking them first gives the fewest sets.
    **{metric: (metric,) for metric in (*SECTORS, *REQUESTS, *LOCAL_SECTORS)},
    **{
        title: cupti.DEFAULT_GROUPS[title]
        for title in ("occupancy", "bank conflicts", "dram_read", "dram_write", "l2")
    },
    "L2's hits": (L2_HITS,),
    "L2's misses": (L2_MISSES,),
    **{f"the {unit} unit": (metric, metric + cupti.PEAK) for unit, metric in UNITS.items()},
}
