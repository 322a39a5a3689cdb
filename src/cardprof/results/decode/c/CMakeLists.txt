add_library(cardprof_decoder SHARED call_tree.c decoder.c sample.c tree.c unwind.c)
install(TARGETS cardprof_decoder DESTINATION cardprof/_native)
