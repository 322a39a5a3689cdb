# Each file calls only files on later lines.
add_shim(cardprof_cuda
  injection.c nvtx.c
  calls.c exits.c other_clients.c
  collector.c redirect.c
  commands.c samples.c
  library.c)
