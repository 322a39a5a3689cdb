add_library(cardprof_decoder SHARED
    call_tree.c decoder.c python.c rings.c sample.c sites.c table.c tree.c unwind.c unwind_chain.c
    unwind_rules.c)
install(TARGETS cardprof_decoder DESTINATION cardprof/_native)
