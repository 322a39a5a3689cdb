# Plain shared libraries and one program, with no Python ABI: one wheel serves every Python 3.
cmake_minimum_required(VERSION 3.18)
project(cardprof C)

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_VISIBILITY_PRESET hidden)
add_compile_definitions(_GNU_SOURCE)
add_compile_options(-Wall -Wextra)
find_package(Threads REQUIRED)

add_executable(cardprof-launch agent/shims/launch.c)
add_library(cardprof_ring SHARED agent/shims/ring.c)

add_library(cardprof_collector SHARED agent/shims/code_log.c agent/shims/itt.c agent/shims/ijit.c)
# Runtimes unload their collector at will, but its fork handler and log must outlive that.
target_link_options(cardprof_collector PRIVATE -Wl,-z,nodelete)
target_link_libraries(cardprof_collector PRIVATE Threads::Threads)

add_library(cardprof_decoder SHARED
  results/c/decoder.c results/c/sample.c results/c/unwind.c results/c/tree.c)

install(TARGETS cardprof-launch cardprof_ring cardprof_collector cardprof_decoder
  DESTINATION cardprof/_native)
