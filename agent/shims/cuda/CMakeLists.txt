# Each file calls only files on later lines.
add_shim(cardprof_cuda
  injection.c nvtx.c
  attachment.c
  calls.c exits.c other_clients.c nvtx_payloads.c
  collector.c torch.c
  ../redirect/redirect.c ../log/capture.c
  measuring.c
  commands.c samples.c
  candidates.c ranges.c
  library.c)
add_stacks(cardprof_cuda)

add_library(cardprof_nvrtc SHARED nvrtc.c)
install(TARGETS cardprof_nvrtc DESTINATION cardprof/_native)
