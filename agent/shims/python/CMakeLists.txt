add_library(python_frames STATIC codes.c frames.c lines.c objects.c this_process.c)
set_target_properties(python_frames PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_link_libraries(python_frames PUBLIC ${CMAKE_DL_LIBS})

add_library(cardprof_python SHARED shim/sampler.c shim/shim.c shim/signals.c
            ../log/shared_file.c ../redirect/redirect.c)
# A signal handler may not wait for the dynamic linker.
target_link_options(cardprof_python PRIVATE -Wl,-z,nodelete -Wl,-z,now)
target_link_libraries(cardprof_python PRIVATE python_frames Threads::Threads)

add_library(cardprof_exchange SHARED exchange/calls.c exchange/exchange.c exchange/logs.c
            exchange/samples.c)
target_link_libraries(cardprof_exchange PRIVATE Threads::Threads)

install(TARGETS cardprof_python cardprof_exchange DESTINATION cardprof/_native)
install(FILES shim/sitecustomize.py DESTINATION cardprof/_native/python)
