add_library(cardprof_ring SHARED code_map.c filter.c keep.c ring.c)
target_link_libraries(cardprof_ring PRIVATE Threads::Threads)
install(TARGETS cardprof_ring DESTINATION cardprof/_native)
