description: Why is it slow? Cycles per instruction, misses per thousand instructions, and stalls.

# Intel's and AMD's names are libpfm4's, which knows each model's codes. Arm's are the
# architecture's common events, which Linux lists in sysfs if the core has them.
events:
  cycles: cycles
  instructions: instructions
  l1d_misses:
    intel: l1d.replacement
    arm: l1d_cache_refill
    generic: L1-dcache-load-misses
  llc_misses:
    intel: longest_lat_cache.miss
    # The L3 is not the core's, and cache-misses counts the L2 here. These are fills from memory.
    amd:
      - demand_data_cache_fills_from_system.dram_io_near
      - demand_data_cache_fills_from_system.mem_io_lcl
      - data_cache_refills_from_system.ls_mabresp_lcl_dram
    arm: ll_cache_miss_rd
    generic: LLC-load-misses
  dtlb_misses:
    intel: dtlb_load_misses.walk_completed
    arm: dtlb_walk
    generic: dTLB-load-misses
  branch_misses:
    intel: br_misp_retired.all_branches
    amd: retired_branch_instructions_mispredicted
    arm: br_mis_pred_retired
    generic: branch-misses
  frontend_stalls:
    intel: idq_uops_not_delivered.cycles_0_uops_deliv_core
    amd: uops_queue_empty
    arm: stall_frontend
    generic: stalled-cycles-frontend
  backend_stalls:
    intel: [cycle_activity.stalls_total, cycle_activity.cycles_no_execute]
    amd: cycles_no_retire.not_complete_load_and_alu
    arm: stall_backend
    generic: stalled-cycles-backend

metrics:
  cpi:
    title: CPI
    formula: cycles / instructions
    poor_above: 2
  l1d_mpki:
    title: L1D MPKI
    formula: 1000 * l1d_misses / instructions
    poor_above: 40
  llc_mpki:
    title: LLC MPKI
    formula: 1000 * llc_misses / instructions
    poor_above: 5
  dtlb_mpki:
    title: dTLB MPKI
    formula: 1000 * dtlb_misses / instructions
    poor_above: 2
  branch_mpki:
    title: Branch MPKI
    formula: 1000 * branch_misses / instructions
    poor_above: 10
  frontend_stalled:
    title: Front end
    formula: frontend_stalls / cycles
    unit: share
    poor_above: 20%
  backend_stalled:
    title: Back end
    formula: backend_stalls / cycles
    unit: share
    poor_above: 50%
