add_shim(cardprof_cuda calls.c commands.c injection.c nvtx.c rivals.c samples.c)
