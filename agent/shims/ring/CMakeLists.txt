add_library(cardprof_ring SHARED code_map.c filter.c keep.c low_code.c ring.c short_copies.c young.c
  ../waits/blocked.c ../waits/due.c ../waits/interpreters.c ../waits/reader.c ../waits/reading.c)
target_link_libraries(cardprof_ring PRIVATE Threads::Threads python_frames)
install(TARGETS cardprof_ring DESTINATION cardprof/_native)
