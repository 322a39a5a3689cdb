add_library(cardprof_compare SHARED compare.c)
install(TARGETS cardprof_compare DESTINATION cardprof/_native)
